#include "model/families/common/mistral.hpp"

namespace peftrun::families {
namespace {

ModelSpec read_mistral3(const Family& family, const JsonFields& config) {
  const std::string type = config.text("model_type").value_or("mistral");
  if (type == "ministral3") return read_ministral3(family, config);
  if (type == "mistral4") return read_mistral4(family, config);
  if (type == "mistral" || type == "ministral") return read_mistral(family, config);
  throw config.error("model_type", fmt::format("is '{}', which is not supported; use a model whose decoder "
                                               "is of type mistral, ministral, ministral3 or mistral4",
                                               type));
}

}  // namespace

Family mistral3() {
  return {.config_section = "text_config",
          .names = llava_names(),
          .expert_targets = ExpertTargets::kByParameter,
          .read = read_mistral3};
}

}  // namespace peftrun::families
