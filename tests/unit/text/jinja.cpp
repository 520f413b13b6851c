// What the comparison with transformers cannot show: messages, limits, marks and threads.
#include <algorithm>
#include <catch2/catch_test_macros.hpp>
#include <catch2/generators/catch_generators.hpp>
#include <catch2/matchers/catch_matchers_string.hpp>
#include <thread>

#include "tests/refusal.hpp"
#include "text/jinja/template.hpp"

namespace peftrun::jinja {
namespace {

using Catch::Matchers::ContainsSubstring;
using Case = std::pair<std::string, std::string>;

std::string error_of(const std::string& source) {
  return refusal_of([&] { Template(source, "t").render({}, {}, /*max_steps=*/5'000'000); });
}

std::string repeated(std::string_view text, int times) {
  std::string whole;
  for (int i = 0; i < times; ++i) whole += text;
  return whole;
}

std::string looped(const std::string& start, const std::string& next) {
  return "{% set n = namespace(x=" + start + ") %}{% for i in range(999) %}{% set n.x = " + next +
         " %}{% endfor %}";
}

TEST_CASE("a template's error has its line and its cause") {
  const auto [source, message] = GENERATE(values<Case>({
      {"a\r\n{# b\n #}\n{{ 'c\n' +\n who.name }}",
       "t:6: 'who' is undefined, where something with the attribute 'name'"},
      {"{% macro f() %}\n{{ raise_exception('Take turns') }}{% endmacro %}\n{{ f() }}", "t:2: Take turns"},
      {"\n{% include 'secrets' %}", "t:2: 'include' is not supported: a chat template reads no files"},
      {"\n{% block a %}{% endblock %}", "t:2: the tag 'block' is not supported"},
      {"{% if true %}\n{{ [] | groupby('a') }}{% endif %}", "t:2: the filter 'groupby' is not supported"},
      {"{% for x in [] %}\n{{ x is filter }}{% endfor %}", "t:2: the test 'filter' is not supported"},
      {"{{ 'a'.encode() }}", "t:1: the method 'encode' is not supported"},
      {"{% for x in [] recursive %}{% endfor %}", "recursive loops are not supported"},
      {"{% for x in [] %}\n\n{% endif %}", "t:3: 'endif' matches no open block"},
      {"\n{% for x in [] %}\n\nx", "the block at line 2 has no 'endfor'"},
      {"\n\ncaf\xe9", "t:3: the template is not UTF-8"},
      {"{{ '{:c}'.format(200) }}", "the format 'c' is not supported"},
      {"{{ 9223372036854775807 + 1 }}", "64 bits"},
      {"{% set n = namespace() %}{% with %}{% macro f() %}{% endmacro %}{% set n.f = f %}{% endwith %}{{ "
       "n.f() }}",
       "after the block that defined it"},
  }));
  CHECK_THAT(error_of(source), ContainsSubstring(message));
}

TEST_CASE("no template exhausts the stack, the memory or the clock") {
  const auto [source, message] = GENERATE(values<Case>({
      {"{% macro f() %}{{ f() }}{% endmacro %}{{ f() }}", "levels deep"},
      {"{{ " + repeated("(", 9999) + " }}", "levels deep"},
      {"{{ " + repeated("not ", 9999) + "1 }}", "levels deep"},
      {"{{ 1" + repeated(" + 1", 9999) + " }}", "levels deep"},
      {repeated("{% if 1 %}", 9999), "levels deep"},
      {looped("1", "[n.x]"), "levels deep"},
      {looped("[]", "[n.x.count]"), "levels deep"},
      {looped("1", "[n.x, n.x]"), "items"},
      {looped("'ab'", "n.x ~ n.x"), "64 MiB"},
      {"{{ ('a' * 9999) * 9999999999 }}", "64 MiB"},
      {"{% set s = 'a' * 999999 %}{% for i in range(99) %}{{ s }}{% endfor %}", "64 MiB"},
      {"{{ '%999999999d' % 1 }}", "too wide"},
      {"{{ range(9999999) }}", "more than 100000 items"},
      {"{% set r = range(99999) %}{% for i in r %}{% for j in r %}{% endfor %}{% endfor %}", "steps"},
      {"{% set r = range(99999) %}{% for i in r %}{{ -1 in r }}{% endfor %}", "steps"},
      {"{{ 'a' | map(*['map'] * 1100) }}", "levels deep"},
      {"{{ ('a' * 999999 ~ 'b') in 'a' * 9999999 }}", "steps"},
      {"{{ ('a' * 9999999).rfind('a' * 999999 ~ 'b') }}", "steps"},
      {"{{ ('a' * 9999999).strip('b' * 999999 ~ 'a') }}", "steps"},
      {"{{ ('%%' * 9999999) % () }}", "steps"},
      {"{{ ('a' * 9999999) | upper }}", "steps"},
      {"{% set s %}{% for i in range(99999) %}{% generation %}a{% endgeneration %}{% endfor %}{% endset %}"
       "{{ s | list }}",
       "steps"},
      {"{% macro f(r) %}{% for i in r if f(r) %}{% endfor %}{% endmacro %}{{ f([0] * 999999) }}",
       "MiB at once"},
  }));
  CHECK_THAT(error_of(source), ContainsSubstring(message));
}

TEST_CASE("a mark follows its text through a template") {
  const auto [source, marked] = GENERATE(values<Case>({
      {"a b{{ ('<' + x + '>') | trim }}", " a b "},
      {"{{ ('  ' ~ x) | trim }} a", "a b"},
      {"{{ x.split(' ')[2] | upper }}", "B"},
      {"{% macro f(t) %}a{{ t[1:2] }}a{% endmacro %}{% set y %}{{ f(x) }}{% endset %}{{ y }}", "a"},
      {"{{ {'k': x ~ '\n'} | tojson }}", " a b "},
      {"{{ '[{}]'.format(x.strip()) }}", "a b"},
      {"ab{{ x.strip(' ab') }}c", ""},
  }));
  MarkedText x(" a b ");
  x.mark_all(7);
  const MarkedText out = Template(source, "t").render({{"x", x}}, {});
  REQUIRE(out.marks().size() == 1);
  const auto [span, label, within] = out.marks().front();
  CHECK(label == 7);
  CHECK(out.str().substr(span.begin, span.end - span.begin) == marked);
}

TEST_CASE("threads render one template at once") {
  const Template source(
      "{% set n = namespace(s='') %}{% macro f(i) %}{{ i * k }},{% endmacro %}"
      "{% for i in range(3) %}{% set n.s = n.s ~ f(i) %}{% endfor %}{{ n.s }}",
      "t");
  std::vector<int> right(4);
  {
    std::vector<std::jthread> threads;
    threads.reserve(right.size());
    for (int k = 0; k < std::ssize(right); ++k) {
      threads.emplace_back([&, k] {
        for (int i = 0; i < 2000; ++i)
          right[k] += source.render({{"k", k}}, {}).str() == fmt::format("0,{},{},", k, 2 * k) ? 1 : 0;
      });
    }
  }
  CHECK(right == std::vector(4, 2000));
}

}  // namespace
}  // namespace peftrun::jinja
