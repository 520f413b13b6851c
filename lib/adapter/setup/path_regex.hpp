#pragma once

#include <cstdint>
#include <memory>
#include <string>

struct pcre2_real_code_8;  // NOLINT(readability-identifier-naming): PCRE2's name.

namespace peftrun {

// A user's regular expression over whole module paths, as Python's re.fullmatch reads it.
class PathRegex {
 public:
  // A match may take steps in proportion to the pattern's length. Any more come out of a reserve, which
  // copies share, and so may the patterns of one file. One thread at a time may use it.
  struct Reserve {
    int64_t steps = 30'000'000;
  };

  // Errors are InputErrors that start with `place`.
  PathRegex(const std::string& pattern, std::string place,
            std::shared_ptr<Reserve> reserve = std::make_shared<Reserve>());

  bool matches(const std::string& path) const;

 private:
  std::shared_ptr<pcre2_real_code_8> code_;
  std::string place_;
  int64_t free_steps_;
  std::shared_ptr<Reserve> reserve_;
};

}  // namespace peftrun
