#include <catch2/catch_test_macros.hpp>

#include "core/console/meter.hpp"
#include "core/markup.hpp"
#include "core/strings.hpp"

namespace peftrun {

TEST_CASE("a live line fits any terminal, and 80 columns hold what matters") {
  const Reading step{
      "step 100/1000", 0.25, {"loss 2.1234", "15000 tokens/s", "memory 12.5 GiB", "lr 2e-04"}, 13800};
  CHECK(step.live_line(79) == "step 100/1000 25% 3h50m left  loss 2.1234  15000 tokens/s  memory 12.5 GiB");
  CHECK(step.live_line(92) ==
        "step 100/1000 [####------------] 3h50m left  loss 2.1234  15000 tokens/s  memory 12.5 GiB");
  CHECK(step.live_line(50) == "step 100/1000 25% 3h50m left  loss 2.1234");
  CHECK(step.log_line() ==
        "step 100/1000  loss 2.1234  15000 tokens/s  memory 12.5 GiB  lr 2e-04  25%  3h50m left");

  const Reading file{"a/long/path/with\x1b[2J/a\nbreak/模型模型模型.bin", 1, step.figures, 5};
  for (int columns = 4; columns < 200; ++columns) {
    for (const std::string& line : {step.live_line(columns), file.live_line(columns)}) {
      CHECK(std::ssize(line) <= columns);
      CHECK(line.find_first_of("\x1b\n") == std::string::npos);
    }
  }
  CHECK(file.live_line(54).starts_with("...型模型.bin 100%"));
}

TEST_CASE("a log gets lines often at first, and then one a minute") {
  LogPace pace;
  const auto lines_between = [&](int from, int to) {
    int lines = 0;
    for (int second = from; second < to; ++second) lines += pace.is_due(second) ? 1 : 0;
    return lines;
  };
  CHECK(lines_between(0, 2) == 0);
  CHECK(lines_between(2, 11) == 5);
  CHECK(lines_between(11, 600) < 25);
  CHECK(lines_between(600, 4200) == 60);
}

TEST_CASE("users' text is escaped for the shell and for Markdown") {
  CHECK(escape_controls("\u009b2J \u00a0\u00c2") == "\\x9b2J \u00a0\u00c2");
  CHECK(shell_path("outputs/job-1") == "outputs/job-1");
  CHECK(shell_path("-x") == "./-x");
  CHECK(shell_path("it's $HOME") == R"('it'\''s $HOME')");
  CHECK(shell_word("a\n'\\\u009b") == R"($'a\n\'\\\xc2\x9b')");
  CHECK(markdown_text("a|b<i>\n\xff") == "a\\|b\\<i\\>\\\\x0a\ufffd");
  CHECK(markdown_block("yaml", "````\n") == "`````yaml\n````\n`````\n");
}

}  // namespace peftrun
