#include "quant/importers/settings.hpp"

#include <fmt/ranges.h>

#include <algorithm>
#include <set>

#include "core/strings.hpp"
#include "text/tokenizer/steps/regex.hpp"

namespace peftrun {
namespace {

// Whether some neighbouring parts of the path are one of the names.
bool has_named_parts(std::string_view path, const std::set<std::string, std::less<>>& names) {
  std::vector<size_t> starts{0};
  for (size_t end = 0; end <= path.size(); ++end) {
    if (end < path.size() && path[end] != '.') continue;
    if (std::ranges::any_of(starts,
                            [&](size_t start) { return names.contains(path.substr(start, end - start)); }))
      return true;
    starts.push_back(end + 1);
  }
  return false;
}

// A star after a dot means the same in a glob and in a regular expression, nearly.
std::string expression_of_glob(std::string_view glob) {
  std::string expression;
  for (const char letter : glob) {
    if (letter == '*' && !expression.ends_with('.')) expression += '.';
    expression += letter;
  }
  return expression;
}

}  // namespace

InputError unsupported_setting(const JsonFields& settings, const std::string& key,
                               std::string_view supported) {
  return settings.error(key,
                        fmt::format("is {}, which is not supported; use the original model, or one with {}",
                                    settings.show(key), supported));
}

std::string read_choice(const JsonFields& settings, const std::string& key,
                        std::initializer_list<std::string_view> choices) {
  std::string choice = lower_case(settings.text(key).value_or(std::string(*choices.begin())));
  if (!is_one_of(choice, choices))
    throw unsupported_setting(settings, key, fmt::format("{}", fmt::join(choices, " or ")));
  return choice;
}

int64_t read_group_size(const JsonFields& settings, int64_t fallback) {
  return settings.number("group_size") == -1 ? kWholeAxis : settings.count("group_size").value_or(fallback);
}

std::optional<GroupLayout> read_block_size(const JsonFields& settings, const std::string& key) {
  if (!settings.has(key)) return std::nullopt;
  const JsonFields size = settings[key];
  const GroupLayout block{size.item(0).as_whole(kWholeAxis), size.item(1).as_whole(kWholeAxis)};
  size.expect(!size.item(2).present() && block.rows > 0 && block.columns > 0, "two sizes above 0");
  return block;
}

ModuleFilter match_modules(const std::vector<std::string>& patterns, const JsonFields& source) {
  std::set<std::string, std::less<>> names;
  std::vector<text::Regex> expressions;
  for (const std::string& pattern : patterns) {
    if (pattern.starts_with("re:")) {
      expressions.emplace_back(fmt::format("^(?:{})", pattern.substr(3)), source);
    } else if (pattern.find_first_of(R"(\^$|([+)") != std::string::npos) {
      expressions.emplace_back(fmt::format(R"(^(?:{})(?:(?<=\.)|\.|$))", pattern), source);
    } else if (pattern.find('*') != std::string::npos) {
      expressions.emplace_back(fmt::format(R"(^{}(?:\.|$))", expression_of_glob(pattern)), source);
    } else {
      names.insert(pattern);
    }
  }
  return [names, expressions](const std::string& path) {
    return has_named_parts(path, names) ||
           std::ranges::any_of(expressions, [&](const text::Regex& expression) {
             return !expression.find_all(path).empty();
           });
  };
}

void read_ignored(const JsonFields& settings, std::initializer_list<const char*> keys, Importer& importer) {
  for (const char* key : keys) {
    if (const auto patterns = settings.texts(key))
      importer.schemes.push_back({.targets = match_modules(*patterns, settings[key])});
  }
}

}  // namespace peftrun
