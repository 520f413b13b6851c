#pragma once

#include "core/json_fields.hpp"
#include "model/families.hpp"

namespace peftrun {

// A config.json as its family reads it.
struct FamilyConfig {
  const Family& family;
  JsonFields own;     // The part that describes the decoder.
  JsonFields fields;  // The same, with the family's defaults.

  // Throws InputError for an unknown family.
  static FamilyConfig of(const JsonFields& whole);

  // The spelling in `fields` of a key of Llama's.
  std::string key(const std::string& name) const;

  // A setting that only some families have: nothing in the others, whatever their config says.
  template <typename Value>
  std::optional<Value> feature(std::optional<Value> (JsonFields::*getter)(const std::string&) const,
                               const std::string& name) const {
    return has_setting(family, name) ? (fields.*getter)(key(name)) : std::nullopt;
  }

  static bool has_setting(const Family& family, const std::string& name);
};

}  // namespace peftrun
