#include <zlib.h>

#include <catch2/catch_test_macros.hpp>
#include <catch2/generators/catch_generators.hpp>
#include <catch2/matchers/catch_matchers_string.hpp>

#include "core/files/scratch_folder.hpp"
#include "data/formats/row.hpp"
#include "data/readers/byte_stream.hpp"
#include "data/readers/data_file.hpp"
#include "tests/refusal.hpp"

namespace peftrun {
namespace {

using Catch::Matchers::ContainsSubstring;
using Strings = std::vector<std::string>;
using Case = std::pair<std::string, std::string>;
using namespace std::string_literals;

std::string gzip(std::string text) {
  z_stream stream{};
  deflateInit2(&stream, Z_DEFAULT_COMPRESSION, Z_DEFLATED, MAX_WBITS + 16, 8, Z_DEFAULT_STRATEGY);
  std::string packed(deflateBound(&stream, text.size()), '\0');
  stream.next_in = reinterpret_cast<Bytef*>(text.data());
  stream.avail_in = text.size();
  stream.next_out = reinterpret_cast<Bytef*>(packed.data());
  stream.avail_out = packed.size();
  deflate(&stream, Z_FINISH);
  packed.resize(stream.total_out);
  deflateEnd(&stream);
  return packed;
}

std::string utf16(std::u16string_view text, bool big_endian = false) {
  std::string bytes;
  for (const char16_t unit : text) {
    bytes += static_cast<char>(big_endian ? unit >> 8U : unit);
    bytes += static_cast<char>(big_endian ? unit : unit >> 8U);
  }
  return bytes;
}

std::string repeated(const std::string& text, int count) {
  std::string whole;
  for (int i = 0; i < count; ++i) whole += text;
  return whole;
}

struct Reading {
  ScratchFolder folder;
  Columns columns;
  Strings fields{"prompt", "completion"};
  RowFormat format{};
  ReadOptions options;

  DataFile open(const std::string& name, const std::string& bytes) const {
    return {folder.write(name, bytes), columns, format, options};
  }

  // The values of `fields`, row after row.
  Strings read(const std::string& name, const std::string& bytes) const {
    const DataFile file = open(name, bytes);
    const auto reader = file.open();
    Strings values;
    while (const std::optional<RawRow> raw = reader->next()) {
      const Row row(file.path(), *raw, columns);
      for (const std::string& field : fields) values.push_back(row.text(field));
    }
    return values;
  }

  std::string error(const std::string& name, const std::string& bytes) const {
    return refusal_of([&] { read(name, bytes); });
  }
};

TEST_CASE_METHOD(Reading, "however a file was saved or named, it gives the same rows") {
  const std::string first = R"({"prompt": "a, \"b\" }", "completion": " é😀\nc"})";
  const std::string second = R"({"prompt": "d\\", "completion": "007"})";
  const std::string rows = "\"a, \"\"b\"\" }\",\" é😀\nc\"\nd\\,007\n";
  const std::string csv = "prompt,completion\n" + rows;
  const std::u16string tsv = u"prompt\tcompletion\r\na, \"b\" }\t\" é😀\r\nc\"\r\nd\\\t007\r\n";
  const std::string bytes = GENERATE_COPY(values<std::string>({
      first + "\n" + second,
      "\xef\xbb\xbf\r\n" + first + "\r\n \t\r\n\xef\xbb\xbf" + second + "\r",
      first + ",\n" + second + ",\n",
      "[" + first + "," + second + "]",
      "[\n  " + first +
          "\n]\n[{\n  \"Prompt\": \"d\\\\\",\n  \"x\": [\n{}, \n{}],\n \"COMPLETION \":\n\"007\"\n},\n]\n",
      gzip(first + "\n") + gzip("") + gzip(second),
      csv,
      gzip(csv),
      "\xef\xbb\xbf Prompt , COMPLETION\n\n" + rows + ",\n\n",
      "My rows,\nExported on,2024-01-01\n\n" + csv,
      "sep=;\nprompt;completion;;\r\"a, \"\"b\"\" }\";\" é😀\rc\";;\rd\\;007\r",
      ",completion,note,prompt\n0,\" é😀\nc\",,\"a, \"\"b\"\" }\"\n1,007,text,d\\",
      "prompt, completion\n\"a, \"\"b\"\" }\", \" é😀\nc\"\nd\\, 007\n",
      "prompt; completion\na, \"b\" };\" é😀\nc\"\nd\\; 007\n",
      "prompt|completion\na, \"b\" }|\" é😀\nc\"\n\xef\xbb\xbfprompt|completion\nd\\|007\n",
      utf16(u"\ufeff" + tsv),
      utf16(u"\ufeff" + tsv, true),
      gzip(utf16(u"\ufeff" + tsv)),
  }));
  const std::string name = GENERATE("rows", "rows.jsonl", "rows.csv");
  CAPTURE(name, bytes);
  CHECK(read(name, bytes) == Strings{"a, \"b\" }", " é😀\nc", "d\\", "007"});
}

TEST_CASE_METHOD(Reading, "a title is reported, and no row is taken for one") {
  CHECK_THAT(open("a.csv", "Rows\n\nprompt,completion\na,b\n").warning(),
             ContainsSubstring("header is on line 3"));
  CHECK_THAT(error("a.csv", "```csv\ntext\na\n```\n"), ContainsSubstring("a Markdown code block"));
  CHECK(open("a.csv", "\nprompt,completion\na,b\n").warning().empty());
  CHECK_THAT(error("a.csv", "q,a\n1,2\ntext,3\n4,5\n"),
             ContainsSubstring("a.csv:2: field 'prompt' is missing"));
  columns = {{"prompt", "The Question"}, {"completion", "a"}};
  CHECK(read("a.txt", "Quiz\nthe_question\tA\n\"Hi\" he said\t2\n") == Strings{"\"Hi\" he said", "2"});
  CHECK(read("a.json", R"({"the question": "x", "The Question": "y", "A": 1.50})") == Strings{"y", "1.50"});
}

TEST_CASE_METHOD(Reading, "plain text has a row on each line, whatever the lines look like") {
  fields = {"text"};
  CHECK(read("a.txt", "[Chapter 1], \"a\"\r\n\r\n b, c \n{\"d\": 1}") ==
        Strings{"[Chapter 1], \"a\"", " b, c ", "{\"d\": 1}"});
  CHECK(read("a.txt", "text\ninput, or not\n") == Strings{"text", "input, or not"});
  CHECK(read("a.md", "<s>One, two\nthree\n") == Strings{"<s>One, two", "three"});
  CHECK(read("a.csv", "Text\nOne, two\n\"3\"\"\"\n") == Strings{"One, two", "3\""});
  CHECK_THAT(error("a.txt", "a\tb\nc\td\n"), ContainsSubstring("the row has 'a', 'b'"));
  format = RowFormat::kText;
  CHECK(read("a.txt", "a\tb\nc\td\n") == Strings{"a\tb", "c\td"});
}

TEST_CASE_METHOD(Reading, "a space after a delimiter is data unless the whole table has it") {
  CHECK(read("a.csv", "prompt,completion\na, b\n") == Strings{"a", " b"});
  CHECK(read("a.csv", "prompt, completion\na, b\nc,d\n") == Strings{"a", " b", "c", "d"});
}

TEST_CASE_METHOD(Reading, "a table's cell may hold a list") {
  const DataFile file = open("a.csv", "input_ids,labels,text\n\"[1, 2]\",,[3]\n");
  CHECK(file.open()->next()->json == R"({"input_ids":[1, 2],"labels":null,"text":"[3]"})");
  const DataFile printed =
      open("b.csv", "input_ids,prompt\n[ 1 20],\"[{'role': 'user', 'content': 'a'}]\"\n");
  CHECK(printed.open()->next()->json == R"({"input_ids":[1,20],"prompt":[{"role":"user","content":"a"}]})");
}

TEST_CASE_METHOD(Reading, "rows, line ends and characters may straddle the blocks") {
  fields = {"text"};
  // Each row's length is odd, so over this many blocks their ends fall at many places in it.
  constexpr int kRows = 90'000;
  const Strings expected(kRows, "\"😀");
  std::u16string wide = u"\ufeff";
  for (int i = 0; i < kRows; ++i) wide += u"\"😀\r\n";
  CHECK((read("a.txt", utf16(wide)) == expected));
  const std::string lines = repeated("{\"text\": \"\\\"😀\" }\r\n", kRows / 2);
  CHECK((read("a", gzip(lines)) == Strings(kRows / 2, "\"😀")));
  CHECK_THAT(error("a", std::string(kMiB - 1, ' ').replace(0, 13, R"({"text": "a"})") + "\r\n{}"),
             ContainsSubstring("a:2: "));
}

TEST_CASE_METHOD(Reading, "long runs of blank lines cost no row its indent or its line number") {
  fields = {"text"};
  const std::string blanks = repeated("\n \t\n", 200'000);
  const std::string text = std::string(kMiB, 'a') + "z";
  const auto [name, rows, broken] = GENERATE_COPY(table<std::string, std::string, std::string>({
      {"a", R"({"text": "  x"})" + blanks + R"({"text": ")" + text + "\"}", "{}"},
      {"a.csv", "text\n  x" + blanks + text, "\"y"},
      {"a.txt", "  x" + blanks + text, "\xe9"},
  }));
  CHECK((read(name, blanks + rows + "\n" + blanks) == Strings{"  x", text}));
  const int line = name == "a.csv" ? 1'200'003 : 1'200'002;
  CHECK_THAT(error(name, blanks + rows + "\n" + blanks + broken),
             ContainsSubstring(fmt::format("{}:{}: ", name, line)));
}

TEST_CASE_METHOD(Reading, "a broken or ambiguous file gives the place, the field and the cause") {
  const std::string good = R"({"prompt": "a", "completion": "b"})";
  const std::string header = "prompt,completion\n";
  const std::string packed = gzip(repeated(good + "\n", 9));
  const auto [bytes, message] = GENERATE_COPY(values<Case>({
      {"{\"prompt\": \"a\"\n" + good, "a:1: the JSON ends too early"},
      {good + "\n{\"prompt\": \"a\nb\"}\n", "a:2: the JSON ends too early"},
      {good + " and more", "a:1: the line is not a JSON object"},
      {"# Title\n" + good, "a:1: the line is not a JSON object"},
      {"{'prompt': 'a'}", "a:1: invalid JSON at column 2"},
      {"[" + good + "," + good, "a:1: the array is not closed after row 2"},
      {"[" + good + ", {\"prompt\": 1}]", "a:1: row 2: field 'completion' is missing"},
      {"[" + good + ", {\"prompt\" 1}]", "this is row 2"},
      {"[" + good + ",\n7]", "a:2: row 2: the line is not a JSON object"},
      {"{\"a\": " + repeated("[", 300) + repeated("]", 300) + "}", "nested more than 200 levels"},
      {R"({"Prompt": "a", "PROMPT": "b"})", "a:1: field 'prompt' could be 'PROMPT' or 'Prompt'"},
      {good + "\n\0\0\0"s, "a:2: the line holds zero bytes"},
      {header + "a,b\nc,d,e\n", "a:3: the row goes on after its last field, 'completion'"},
      {header + "a,b\nc\n", "a:3: field 'completion' is missing"},
      {header + "a,\"b\nc,d\n", "a:2: field 'completion' opens a quote that never closes"},
      {header + "\"a\"b,c\n", "a:2: field 'prompt' goes on after its closing quote"},
      {header + "a,caf\xe9\n", "a:2: the line is not UTF-8 (byte 0xE9); save the file as UTF-8"},
      {header + "a,caf\xc3", "a:2: the file ends within a character (byte 0xC3), so it was cut off"},
      {"{\"text\": \"\xe4\xb8", "a:1: the file ends within a character (byte 0xE4)"},
      {header + "a,b,c\nd,caf\xe9\ne,f\n", "a:2: the row goes on after its last field"},
      {utf16(u"prompt,completion\na,b\n"), "UTF-16 without a byte order mark; save it again as UTF-8"},
      {header + "\"[{'role': 'user', 'content': 'a\",b\n",
       "a:2: field 'prompt' holds a list that is cut off"},
      {"prompt,completion,prompt\na,b,c\n", "a:1: two columns are named 'prompt'"},
      {"caf\xe9\n", "a:1: the line is not UTF-8"},
      {"\xff\xfe{", "UTF-16LE text, but broken or cut off at byte 2"},
      {packed.substr(0, packed.size() - 3), "the gzip file was cut off"},
      {packed.substr(0, packed.size() - 8) + "12345678", "the gzip file is damaged"},
      {"prompt\tcompletion\nlong text\t\"a\n\"b", "a:2: field 'completion' goes on after its closing quote"},
      {gzip(packed), "inside a gzip file"},
      {"\x28\xb5\x2f\xfd", "a zstd file"},
      {"PK\x03\x04", "a spreadsheet"},
      {"<!DOCTYPE html>", "a web page"},
  }));
  CHECK_THAT(error("a", bytes), ContainsSubstring(message));
}

TEST_CASE_METHOD(Reading, "a line that is cut off anywhere is the one that is blamed") {
  const std::string row = R"({"prompt": "a\"", "x": [1, {"y": [true, null]}], "completion": "b"})";
  const auto [start, between, end] =
      GENERATE(table<std::string, std::string, std::string>({{"\n", "\n", "\n"},
                                                             {"\r\n", "\r\n", ""},
                                                             {"\r", "\r", "\r"},
                                                             {"\n", "\n\xef\xbb\xbf", ""},
                                                             {"[\n  ", ",\n  ", "\n]"}}));
  for (size_t kept = 1; kept < row.size(); ++kept) {
    const std::string cut = row.substr(0, kept);
    CAPTURE(between, cut);
    const std::string rest = fmt::format("{0}{1}{0}{1}{2}", between, row, end);
    CHECK_THAT(error("a.jsonl", fmt::format("{}{}{}", start, cut, rest)), ContainsSubstring("a.jsonl:2: "));
    CHECK_THAT(error("a.jsonl", fmt::format("{0}{1}{2}{3}{2}{3}{4}", start, row, between, cut, rest)),
               ContainsSubstring("a.jsonl:3: "));
  }
}

TEST_CASE_METHOD(Reading, "a fault within a row of several lines has its own line") {
  CHECK_THAT(error("a", "{\"x\": [\n  {},\n  {\"y\" 1}]}"), ContainsSubstring("a:3: invalid JSON"));
  CHECK(read("a", "{\"x\": [\n{},\n{}], \"prompt\": 1, \"completion\": 2}") == Strings{"1", "2"});
  CHECK_THAT(error("a", "prompt,completion\ra,b\rc,\0"s),
             ContainsSubstring("a:3: the line holds zero bytes"));
  options.sample_by = "document";
  CHECK_THAT(error("a", "one\n\ncaf\xe9\n"), ContainsSubstring("a:3: the line is not UTF-8"));
}

TEST_CASE_METHOD(Reading, "plain text is cut into lines, paragraphs or not at all") {
  fields = {"text"};
  const std::string text = "\xef\xbb\xbf{\"a\": 1}\r\nb\r\n\r\n\r\nc\n \nd\n\n\n\ne\n";
  options.sample_by = "paragraph";
  CHECK(read("a.md", text) == Strings{"{\"a\": 1}\nb", "\nc\n \nd", "e\n"});
  for (const int64_t length : {kMiB - 2, kMiB - 1, kMiB}) {  // A block ends there.
    const std::string first(length, 'a');
    CHECK((read("a.txt", first + "\n\nb") == Strings{first, "b"}));
  }
  options.sample_by = "document";
  CHECK(read("a.md", text) == Strings{"{\"a\": 1}\nb\n\n\nc\n \nd\n\n\n\ne\n"});
  CHECK(read("a.md", " \n").empty());
  CHECK_THAT(error("a.jsonl", text), ContainsSubstring("`sample_by` cuts plain text"));
  options = {.sample_by = "line", .keep_linebreaks = true};
  CHECK(read("a.txt", "a\tb\n\nc\td") == Strings{"a\tb\n", "c\td"});
}

TEST_CASE_METHOD(Reading, "a row's length and a gzip file's expansion have limits") {
  fields = {"text"};
  const std::string letters = gzip(std::string(kMiB, 'a'));
  CHECK_THAT(error("a", gzip("a\n") + repeated(letters, 17)),
             ContainsSubstring("a:2: the row is longer than the limit of 16"));
  ByteStream bytes(
      folder.write("b", repeated(gzip(repeated(R"({"prompt": "one", "completion": "and the same"})"
                                               "\n",
                                               22'000)),
                                 70)));
  const auto read_all = [&] {
    while (!bytes.next_block().empty()) {
    }
  };
  CHECK_THROWS_WITH(read_all(), ContainsSubstring("more than 200 times its size"));
}

}  // namespace
}  // namespace peftrun
