#include "config/dialects/compose_text.hpp"

#include <nlohmann/json.hpp>
#include <vector>

#include "core/error.hpp"
#include "core/json.hpp"
#include "core/strings.hpp"

namespace peftrun::config {

std::string quoted_text(std::string_view text) { return Json(text).dump(); }

std::string row_field(std::string_view name) { return "row[" + quoted_text(name) + "]"; }

std::string printed(std::string_view expression) { return fmt::format("{{{{ {} }}}}", expression); }

std::string if_else(std::string_view expression, std::string_view filled, std::string_view otherwise) {
  return fmt::format("{{% if {} %}}{}{}{}{{% endif %}}", expression, filled,
                     otherwise.empty() ? "" : "{% else %}", otherwise);
}

// Even plain text is printed as an expression, since Jinja trims the white space beside a tag.
std::string from_python_format(std::string_view format, const std::map<std::string, std::string>& fields) {
  std::string statements;
  std::string plain;
  const auto flush = [&] {
    if (!plain.empty()) statements += printed(quoted_text(plain));
    plain.clear();
  };
  while (!format.empty()) {
    const bool is_escape = format.starts_with("{{") || format.starts_with("}}");
    if (is_escape || (format[0] != '{' && format[0] != '}')) {
      plain += format[0];
      format.remove_prefix(is_escape ? 2 : 1);
      continue;
    }
    const size_t end = format[0] == '{' ? format.find('}') : std::string_view::npos;
    const auto field =
        end == std::string_view::npos ? fields.end() : fields.find(std::string(format.substr(1, end - 1)));
    if (field == fields.end()) {
      std::vector<std::string> names;
      names.reserve(fields.size());
      for (const auto& [name, expression] : fields) names.push_back("{" + name + "}");
      throw InputError("braces may only hold {} here; double any others", join(names));
    }
    flush();
    statements += printed(field->second);
    format.remove_prefix(end + 1);
  }
  flush();
  return statements;
}

}  // namespace peftrun::config
