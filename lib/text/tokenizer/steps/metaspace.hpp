#pragma once

#include <string>

#include "text/tokenizer/definition.hpp"

namespace peftrun::text {

// SentencePiece's way with spaces: each becomes a marker, and one may be put before the text.
struct Metaspace {
  enum class Prepend { kAlways, kFirst, kNever };

  std::string marker;
  Prepend prepend = Prepend::kAlways;  // kAlways marks what follows an added token too.
  bool split = true;

  // Old files have add_prefix_space in place of prepend_scheme, and no split.
  static Metaspace read(const JsonFields& step) {
    Metaspace options{.marker = one_character(step["replacement"]),
                      .split = step.flag("split").value_or(true)};
    const std::string name = step.text("prepend_scheme").value_or("always");
    if (name != "always" && name != "first" && name != "never") {
      throw unsupported(step["prepend_scheme"], fmt::format("the scheme '{}'", name),
                        "always, first or never");
    }
    if (name == "first") options.prepend = Prepend::kFirst;
    if (name == "never" || !step.flag("add_prefix_space").value_or(true)) options.prepend = Prepend::kNever;
    return options;
  }
};

}  // namespace peftrun::text
