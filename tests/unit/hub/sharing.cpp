// What peftrun shares with huggingface_hub: locks, lists of files, and the environment.
#include <unistd.h>

#include <catch2/catch_test_macros.hpp>
#include <chrono>
#include <cstdlib>
#include <fstream>
#include <map>
#include <optional>
#include <string>
#include <thread>

#include "core/stopwatch.hpp"
#include "hub/http/http.hpp"
#include "hub/http/proxy.hpp"
#include "hub/hub.hpp"
#include "hub/locks/lock_owner.hpp"
#include "hub/locks/soft_lock.hpp"
#include "hub/names.hpp"
#include "hub/tree.hpp"

namespace peftrun::hub {
namespace {

using Variables = std::map<std::string, std::string>;

// Replaces the whole environment while it lives.
class Environment {
 public:
  explicit Environment(const Variables& variables) {
    for (char** entry = environ; entry != nullptr && *entry != nullptr; ++entry) {
      const std::string text = *entry;
      earlier_[text.substr(0, text.find('='))] = text.substr(text.find('=') + 1);
    }
    replace_with(variables);
  }
  Environment(const Environment&) = delete;
  Environment& operator=(const Environment&) = delete;
  ~Environment() { replace_with(earlier_); }

 private:
  static void replace_with(const Variables& variables) {
    ::clearenv();
    for (const auto& [name, value] : variables) ::setenv(name.c_str(), value.c_str(), 1);
  }

  Variables earlier_;
};

HubSettings settings_under(Variables variables) {
  variables.emplace("HOME", "/no/home");
  const Environment environment(variables);
  return HubSettings::from_environment();
}

fs::path lock_path() { return with_unique_suffix((fs::temp_directory_path() / "peftrun").string(), "soft"); }

bool locks_within(SoftLock& lock, double seconds) {
  for (const Stopwatch waited; waited.seconds() < seconds;) {
    if (lock.try_lock()) return true;
    std::this_thread::sleep_for(std::chrono::milliseconds(5));
  }
  return false;
}

}  // namespace

TEST_CASE("a soft lock's text tells whether its holder lives") {
  const std::string own = own_lock_marker();
  const std::string without_start = own.substr(0, own.rfind('\n', own.size() - 2) + 1);
  CHECK(owner_of(own) == LockOwner::kAlive);
  CHECK(owner_of(without_start) == LockOwner::kAlive);
  CHECK(owner_of(without_start + "17\n") == LockOwner::kDead);  // An earlier process with this id.
  CHECK(owner_of("2147483647" + own.substr(own.find('\n'))) == LockOwner::kDead);
  CHECK(owner_of("2147483647\nanother.host\n") == LockOwner::kElsewhere);
  for (const char* text :
       {"", "7\n", "7\nhost", "0\nhost\n", "-1\nhost\n", "2147483648\nhost\n", "7\nhost\nx\n"}) {
    CAPTURE(text);
    CHECK(owner_of(text) == LockOwner::kUnnamed);
  }
}

TEST_CASE("a soft lock is taken over only from a holder that shows no life") {
  const fs::path path = lock_path();
  for (const char* left : {"", "7\nanother.host\n"}) {
    std::ofstream(path) << left;
    SoftLock patient(path, 3600);
    CHECK_FALSE(patient.try_lock());
    CHECK_FALSE(patient.try_lock());
    SoftLock impatient(path, 0.02);
    CHECK(locks_within(impatient, 60));
    CHECK(impatient.is_held());
    SoftLock third(path, 0.02);
    CHECK_FALSE(locks_within(third, 0.1));
  }
  CHECK_FALSE(fs::exists(path));
}

TEST_CASE("a soft lock's holder keeps touching it, and leaves its successor's alone") {
  const fs::path path = lock_path();
  std::optional<SoftLock> first(std::in_place, path, 0.1);
  REQUIRE(first->try_lock());
  const auto made = fs::last_write_time(path);
  for (const Stopwatch waited; fs::last_write_time(path) == made && waited.seconds() < 60;)
    std::this_thread::sleep_for(std::chrono::milliseconds(5));
  CHECK(fs::last_write_time(path) != made);

  fs::remove(path);
  SoftLock second(path);
  REQUIRE(second.try_lock());
  CHECK_FALSE(first->is_held());
  first.reset();
  CHECK(second.is_held());
}

TEST_CASE("a list of files is cached only if it is sound") {
  const auto page = [](const std::string& hash) {
    return parse_tree_page(R"([{"type": "directory", "path": "d"},
        {"type": "file", "path": "d/é", "size": 3, "oid": "aa", "lfs": null},
        {"type": "file", "path": "w", "size": 9, "oid": "bb", "xetHash": ")" +
                           hash + R"(", "lfs": {"size": 9, "oid": ")" + std::string(64, 'c') + "\"}}]")
        .value();
  };
  const Tree tree = page(std::string(64, 'E'));
  CHECK(paths_of(tree) == std::set<std::string>{"d/é", "w"});
  CHECK(parse_cached_tree(format_cached_tree(tree)) == tree);
  CHECK_FALSE(is_cacheable(page(std::string(64, '*'))));
  CHECK_FALSE(is_cacheable(parse_tree_page(R"([{"type": "file", "path": "w"}])").value()));
  for (const char* text :
       {"", "[]", R"({"format_version": 1)", R"({"format_version": 2, "files": {}})",
        R"({"format_version": 1, "files": []})", R"({"format_version": 1, "files": {"a": {"size": 1}}})"}) {
    CAPTURE(text);
    CHECK_FALSE(parse_cached_tree(text));
  }
}

TEST_CASE("the cache's variables have huggingface_hub's order and expansions") {
  const auto cache = [](const Variables& variables) { return settings_under(variables).cache.string(); };
  CHECK(cache({{"HF_HOME", "/a"}, {"HUGGINGFACE_HUB_CACHE", "~/b"}}) == "/no/home/b");
  CHECK(cache({{"HF_HUB_CACHE", "/c"}, {"HUGGINGFACE_HUB_CACHE", "/b"}}) == "/c");
  CHECK(cache({{"HF_HUB_CACHE", ""}, {"HF_HOME", "/a"}}) == "/a/hub");
  CHECK(cache({{"XDG_CACHE_HOME", "$FAST/x"}, {"FAST", "/f"}}) == "/f/x/huggingface/hub");
  CHECK(cache({{"HF_HUB_CACHE", "/${A}z/$A-$Az/$E$/${/$"}, {"A", "$A"}, {"E", ""}}) == "/$Az/$A-$Az/$/${/$");
  CHECK(cache({{"HF_HUB_CACHE", "~no such user/x"}}) == "~no such user/x");
  CHECK(cache({{"HF_HUB_CACHE", "~root/x"}}) == "/root/x");
  const Environment without_home({});
  CHECK(HubSettings::from_environment().cache.string().ends_with("/.cache/huggingface/hub"));
}

TEST_CASE("older names count where the present ones are empty") {
  CHECK(settings_under({{"HF_TOKEN", ""}, {"HUGGING_FACE_HUB_TOKEN", " hf_a\r\nb\n"}}).token == "hf_ab");
  CHECK(settings_under({{"HF_TOKEN", "hf_c"}, {"HUGGING_FACE_HUB_TOKEN", "hf_a"}}).token == "hf_c");
  CHECK(settings_under({{"HF_TOKEN", " "}}).token_source.empty());
  CHECK(settings_under({{"HF_HUB_OFFLINE", ""}, {"TRANSFORMERS_OFFLINE", "Yes"}}).offline_by ==
        "TRANSFORMERS_OFFLINE");
  CHECK(settings_under({{"HF_HUB_OFFLINE", "0"}, {"TRANSFORMERS_OFFLINE", "1"}}).offline_by.empty());
  const HubSettings datasets = settings_under({{"HF_DATASETS_OFFLINE", "ON"}});
  CHECK(datasets.offline_by.empty());
  CHECK(datasets.datasets_offline_by == "HF_DATASETS_OFFLINE");
  const HubSettings timeouts =
      settings_under({{"HF_HUB_DOWNLOAD_TIMEOUT", "0"}, {"HF_HUB_ETAG_TIMEOUT", "45"}});
  CHECK(timeouts.timeout_seconds == 10);
  CHECK(timeouts.etag_timeout_seconds == 45);
}

TEST_CASE("proxies are chosen as by huggingface_hub") {
  if (!open_http_client({})) SKIP("this build has no libcurl");
  const auto proxy = [](const char* address, const Variables& variables) {
    const Environment environment(variables);
    return proxy_for(Url::parse(address).value());
  };
  CHECK(proxy("http://hub.example", {{"HTTP_PROXY", "a"}, {"https_proxy", "b"}}) == "a");
  CHECK(proxy("https://hub.example", {{"HTTPS_PROXY", "a"}, {"https_proxy", "b"}}) == "b");
  CHECK(proxy("https://hub.example", {{"HTTPS_PROXY", "a"}, {"https_proxy", ""}, {"ALL_PROXY", "c"}}) == "c");
  const auto is_direct = [&](const char* exceptions) {
    CAPTURE(exceptions);
    return proxy("https://cdn.hub.example:8443/x", {{"all_proxy", "a"}, {"NO_PROXY", exceptions}}).empty();
  };
  for (const char* entry : {"x, *", "Hub.Example", ".hub.example", "*.example", "cdn.hub.example:8443",
                            "https://cdn.hub.example"}) {
    CHECK(is_direct(entry));
  }
  for (const char* entry :
       {"", ",", "ub.example", ".cdn.hub.example", "hub.example:443", "http://cdn.hub.example"})
    CHECK_FALSE(is_direct(entry));
}

}  // namespace peftrun::hub
