#include "data/formats/row_composer.hpp"

#include <stdexcept>

#include "core/error.hpp"
#include "data/formats/row.hpp"
#include "text/jinja/template.hpp"

namespace peftrun {

RowComposer::RowComposer(const std::map<std::string, std::string>& templates)
    : fingerprint_(Json(templates).dump()) {
  for (const auto& [field, text] : templates)
    templates_[field] = std::make_shared<const jinja::Template>(text, "compose." + field, /*is_strict=*/true);
}

std::optional<RawRow> RowComposer::compose(const std::string& file, const RawRow& raw) const {
  if (templates_.empty()) return std::nullopt;
  const Columns same_names;
  const Row row(file, raw, same_names);  // It refuses what is no JSON object.

  const OrderedJson given = OrderedJson::parse(raw.json);
  OrderedJson fields = OrderedJson::object();
  OrderedJson null_fields = OrderedJson::array();
  for (const auto& [name, value] : given.items()) {
    if (value.is_null()) null_fields.push_back(name);
    if (!value.is_null()) fields[name] = value.is_number_float() ? OrderedJson(row.text(name)) : value;
  }

  Json composed;
  try {
    const jinja::Value all = jinja::Value::from_json(fields);
    jinja::Entries variables = all.entries();
    jinja::put(variables, jinja::Value("row"), all);
    jinja::put(variables, jinja::Value("null_fields"), jinja::Value::from_json(null_fields));
    for (const auto& [field, source] : templates_) composed[field] = source->render(variables, {}).str();
  } catch (const std::runtime_error& error) {
    row.fail(fmt::format("{}; the row has {}", error.what(), row.describe_fields()));
  }
  return RawRow{raw.line, composed.dump(), raw.item};
}

}  // namespace peftrun
