#include <catch2/catch_test_macros.hpp>
#include <catch2/matchers/catch_matchers_string.hpp>
#include <nlohmann/json.hpp>
#include <vector>

#include "core/files/files.hpp"
#include "core/files/scratch_folder.hpp"
#include "core/json.hpp"
#include "core/sha256.hpp"
#include "core/strings.hpp"
#include "core/text_decoder.hpp"
#include "core/units.hpp"

namespace peftrun {

using Catch::Matchers::ContainsSubstring;

TEST_CASE("a staged file appears only on commit, and leaves nothing otherwise") {
  const ScratchFolder folder;
  const fs::path path = folder.write("file", "old");
  {
    const StagedFile dropped(path, "dropped");
    CHECK(read_file(path) == "old");
  }
  CHECK(std::distance(fs::directory_iterator(folder.path()), {}) == 1);
  StagedFile(path, "new").commit();
  CHECK(read_file(path) == "new");
  CHECK_THROWS_WITH(StagedFile(folder.path() / "absent" / "file", "x"), ContainsSubstring("cannot write"));
}

TEST_CASE("only abandoned stages are removed") {
  const ScratchFolder folder;
  const StagedFile stage(folder.path() / "file", "text");
  const fs::path other = folder.write("notes.partial", "mine");
  remove_abandoned_stages(folder.path());
  CHECK_FALSE(fs::exists(stage.temporary_path()));
  CHECK(fs::exists(other));
}

TEST_CASE("a file's fault is named") {
  const ScratchFolder folder;
  CHECK(read_text_file(folder.write("marked", "\xef\xbb\xbfx")) == "x");
  CHECK(read_text_file(folder.write("wide", "\xff\xfe\xac\x20")) == "€");
  CHECK_THROWS_WITH(read_text_file(folder.write("wide", "\xff\xfex")),
                    ContainsSubstring("UTF-16LE text, but broken"));
  CHECK_THROWS_WITH(read_file(folder.path()), ContainsSubstring("is a folder"));
  CHECK_THROWS_WITH(InputFile(folder.write("short", "abc")).read(2, 2), ContainsSubstring("cut off"));
}

TEST_CASE("text is UTF-8 or what its byte order mark says, wherever the blocks end") {
  using namespace std::string_literals;
  for (const std::string& bytes :
       {"\ufeff😀é"s, "\xff\xfe\x3d\xd8\0\xde\xe9\0"s, "\xfe\xff\xd8\x3d\xde\0\0\xe9"s,
        "\xff\xfe\0\0\0\xf6\x01\0\xe9\0\0\0"s, "\0\0\xfe\xff\0\x01\xf6\0\0\0\0\xe9"s}) {
    TextDecoder decoder("file", bytes);
    std::string text;
    for (const char byte : bytes) text += decoder.decode({byte}, /*is_last=*/false);
    CHECK(text + decoder.decode("", /*is_last=*/true) == "\ufeff😀é");
    CHECK_FALSE(decoder.has_failed());
  }
  const ScratchFolder folder;
  CHECK_THROWS_WITH(read_text_file(folder.write("f", "a\0b\0"s)),
                    ContainsSubstring("without a byte order mark"));
  CHECK_THROWS_WITH(read_text_file(folder.write("f", "a\n\xe9\n")),
                    ContainsSubstring("f:2: the line is not UTF-8"));
}

TEST_CASE("a JSON error gives its line and column") {
  CHECK_THROWS_WITH(parse_json("{\n  \"a\": x}", "f.json"),
                    ContainsSubstring("f.json:2: invalid JSON at column 8"));
  CHECK_THROWS_WITH(parse_json("{\"a\":", "f.json", 7),
                    ContainsSubstring("f.json:7") && ContainsSubstring("cut off"));
  CHECK_THROWS_WITH(parse_json(std::string(100000, '['), "f.json"), ContainsSubstring("nested"));
  CHECK(parse_json("\"\\\"" + std::string(300, '[') + "\"", "f.json").is_string());
}

TEST_CASE("durations and sizes") {
  CHECK(parse_duration("3h50m") == 13800);
  CHECK(parse_duration("1.5s") == 1.5);
  for (const char* bad : {"", "15", "m", "-1s", "1x", "infs"}) CHECK_FALSE(parse_duration(bad));
  CHECK(format_duration(185) == "3m05s");
  CHECK(format_bytes(3 * kMiB / 2) == "1.5 MiB");
}

TEST_CASE("names, escapes and hashes") {
  const std::vector<std::string> names{"train", "eval"};
  CHECK(nearest_name("evl", names) == "eval");
  CHECK(escape_controls("a\x1b[2J\n") == "a\\x1b[2J\n");
  CHECK(escape_controls("\u009b2J \x9b \xe2\x1b\x9b é€😀") == "\\x9b2J \\x9b \xe2\\x1b\\x9b é€😀");
  Sha256 hash;
  hash.add("a");
  hash.add("bc");
  CHECK(hash.finish() == "ba7816bf8f01cfea414140de5dae2223b00361a396177a9cb410ff61f20015ad");
}

}  // namespace peftrun
