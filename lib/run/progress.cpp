#include "run/progress.hpp"

#include <nlohmann/json.hpp>

#include "core/error.hpp"
#include "core/json.hpp"

namespace peftrun {

std::string Progress::text() const {
  const OrderedJson fields{{"format_version", kCheckpointFormatVersion},
                           {"step", step},
                           {"updates", updates},
                           {"compute_dtype", compute_dtype},
                           {"loss_scale", loss_scale},
                           {"finite_steps", finite_steps}};
  return fields.dump(2) + "\n";
}

Progress Progress::parse(const std::string& text, const std::string& source) {
  const Json fields = parse_json(text, source);
  if (const int version = fields.at("format_version"); version > kCheckpointFormatVersion) {
    throw InputError("{}: it is of format {}, and this peftrun reads up to {}; upgrade peftrun", source,
                     version, kCheckpointFormatVersion);
  }
  return {fields.at("step"), fields.at("updates"), fields.at("compute_dtype"), fields.at("loss_scale"),
          fields.at("finite_steps")};
}

}  // namespace peftrun
