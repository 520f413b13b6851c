#include <catch2/catch_test_macros.hpp>
#include <string>

#include "hub/http/http.hpp"
#include "hub/http/retry.hpp"
#include "hub/http/url.hpp"
#include "hub/names.hpp"

namespace peftrun::hub {

TEST_CASE("hub ids are told from paths") {
  for (const char* id : {"gpt2", "meta-llama/Llama-3.2-1B", "_a/b_"}) {
    CAPTURE(id);
    CHECK(is_repo_id(id));
  }
  for (const char* path :
       {"", ".", "./x", "../x", "/x", "x/", "~/x", "a/b/c", "a--b", "a/b..c", "a b", "a/b.git"}) {
    CAPTURE(path);
    CHECK_FALSE(is_repo_id(path));
  }
}

TEST_CASE("a name cannot leave its folder") {
  for (const char* name : {"a", "refs/pr/1", "a..b/.c", "with space"}) {
    CAPTURE(name);
    CHECK(is_inner_path(name));
  }
  for (const char* name : {"", ".", "..", "../a", "a/..", "a/../b", "/a", "a/", "a//b", "a\\b", "a\nb"}) {
    CAPTURE(name);
    CHECK_FALSE(is_inner_path(name));
  }
  CHECK_FALSE(is_inner_path(std::string("..\0a", 4)));

  CHECK(blob_name_of("\"abc-1\"") == "abc-1");
  CHECK(blob_name_of("W/\"abc\"") == "abc");
  for (const char* etag : {"", "\"\"", "\"..\"", "a/b", "\"a.incomplete\""}) CHECK_FALSE(blob_name_of(etag));
}

TEST_CASE("an origin is the scheme, the host and the port") {
  if (!open_http_client({})) SKIP("this build has no libcurl");
  const auto origin = [](const char* text) { return Url::parse(text).value().origin; };
  CHECK(origin("HTTPS://Hub.Example:443/A") == "https://hub.example");
  CHECK(origin("http://hub.example:443") == "http://hub.example:443");
  CHECK(origin("http://hub.example?next=/x@y") == "http://hub.example");
  CHECK(origin("http://[::1]:8080/") == "http://[::1]:8080");
  CHECK(origin("http://[::1]") == "http://[::1]");
  for (const char* text :
       {"hub.example", "file:///x", "http://", "http://a.example@b.example/", "http://a:1@b/",
        "http://a.example\\.b.example/", "http://a.example:99999/", "http://a.example:x/"}) {
    CAPTURE(text);
    CHECK_FALSE(Url::parse(text));
  }
}

TEST_CASE("redirects may be relative") {
  if (!open_http_client({})) SKIP("this build has no libcurl");
  const Url base = Url::parse("https://hub.example/a/b?old").value();
  const auto follow = [&](const char* location) { return base.follow(location).value().text(); };
  CHECK(follow("http://cdn.example/x?sig=a%2Fb#part") == "http://cdn.example/x?sig=a%2Fb");
  CHECK(follow("//cdn.example/x") == "https://cdn.example/x");
  CHECK(follow("/x y?to=http://z") == "https://hub.example/x%20y?to=http://z");
  CHECK(follow("c/d") == "https://hub.example/a/c/d");
  CHECK(follow("?new") == "https://hub.example/a/b?new");
  CHECK(follow("/caf\u00e9/a%2Fb") == "https://hub.example/caf%C3%A9/a%2Fb");
  CHECK(follow("https://cdn.example/x?sig=a+b%3d c") == "https://cdn.example/x?sig=a+b%3d%20c");
  CHECK(follow("//cdn.example#@hub.example/") == "https://cdn.example/");
  CHECK_FALSE(base.follow("//hub.example@cdn.example/x"));
  CHECK_FALSE(base.follow(""));
  CHECK_FALSE(base.follow("ftp://cdn.example/x"));
}

TEST_CASE("a server can ask for a pause in three ways") {
  constexpr std::time_t kNow = 1'000'000'000;  // 2001-09-09 01:46:40 UTC.
  const auto wait = [](int status, const char* name, const char* value) {
    return requested_wait({status, {{name, value}}}, kNow);
  };
  CHECK(wait(503, "retry-after", "7") == 7);
  CHECK(wait(503, "retry-after", "Sun, 09 Sep 2001 01:47:00 GMT") == 20);
  CHECK(wait(503, "retry-after", "Sat, 08 Sep 2001 01:47:00 GMT") == 0);
  CHECK(wait(503, "retry-after", "-1") == 0);
  CHECK(wait(429, "ratelimit", "\"api\";r=0;t=55") == 55);
  CHECK(wait(503, "ratelimit", "\"api\";r=9;t=55") == 0);
}

}  // namespace peftrun::hub
