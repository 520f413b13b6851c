#pragma once

#include <string>

#include "text/tokenizer/field.hpp"

namespace peftrun::text {

// SentencePiece's way with spaces: each becomes a marker, and one may be put before the text.
struct Metaspace {
  enum class Prepend { kAlways, kFirst, kNever };

  std::string marker;
  Prepend prepend = Prepend::kAlways;  // kAlways marks what follows an added token too.
  bool split = true;

  // Old files have add_prefix_space in place of prepend_scheme, and no split.
  static Metaspace read(const Field& step) {
    Metaspace options{.marker = step["replacement"].character(), .split = step["split"].flag_or(true)};
    const Field scheme = step["prepend_scheme"];
    const std::string name = scheme.string_or("always");
    if (name != "always" && name != "first" && name != "never") {
      scheme.unsupported(fmt::format("the scheme '{}'", name), "always, first or never");
    }
    if (name == "first") options.prepend = Prepend::kFirst;
    if (name == "never" || !step["add_prefix_space"].flag_or(true)) options.prepend = Prepend::kNever;
    return options;
  }
};

}  // namespace peftrun::text
