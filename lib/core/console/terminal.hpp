#pragma once

#include <optional>
#include <string_view>

#include "core/files/files.hpp"

namespace peftrun {

// The terminal that shows stdout or stderr.
class Terminal {
 public:
  // Nothing if `stream` ends in a file or a pipe, or TERM is dumb. A rank's own streams say nothing of that,
  // so under mpirun it is mpirun's stream that counts.
  static std::optional<Terminal> behind(int stream);

  // False under NO_COLOR.
  bool has_color() const { return has_color_; }
  // Whether the text goes through mpirun, which holds a line back until its end.
  bool is_relayed() const { return is_relayed_; }
  // As it is now.
  int columns() const;
  // Past any relay. It gives up if the terminal takes nothing.
  void write_directly(std::string_view text) const;

 private:
  Terminal(Descriptor device, bool is_relayed);

  Descriptor device_;
  bool is_relayed_;
  bool has_color_;
};

}  // namespace peftrun
