#include "run/progress.hpp"

#include <nlohmann/json.hpp>

#include "core/error.hpp"
#include "core/json_fields.hpp"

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
  const JsonFields fields = JsonFields::parse(text, source);
  if (const int64_t version = fields.required(&JsonFields::count, "format_version");
      version > kCheckpointFormatVersion) {
    throw InputError("{}: it is of format {}, and this peftrun reads up to {}; upgrade peftrun", source,
                     version, kCheckpointFormatVersion);
  }
  return {fields.required(&JsonFields::size, "step"), fields.required(&JsonFields::size, "updates"),
          fields.required(&JsonFields::text, "compute_dtype"),
          fields.required(&JsonFields::positive, "loss_scale"),
          fields.required(&JsonFields::size, "finite_steps")};
}

}  // namespace peftrun
