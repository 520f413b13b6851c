#include "adapter/setup/path_regex.hpp"

#define PCRE2_CODE_UNIT_WIDTH 8
#include <pcre2.h>

#include <algorithm>
#include <array>
#include <new>

#include "core/error.hpp"

namespace peftrun {
namespace {

PCRE2_SPTR code_units(const std::string& text) { return reinterpret_cast<PCRE2_SPTR>(text.data()); }

std::string explain(int status) {
  std::array<PCRE2_UCHAR, 256> text{};
  pcre2_get_error_message(status, text.data(), text.size());
  return reinterpret_cast<const char*>(text.data());
}

}  // namespace

PathRegex::PathRegex(const std::string& pattern, std::string place, std::shared_ptr<Reserve> reserve)
    : place_(std::move(place)),
      free_steps_(1000 + 50 * std::min<int64_t>(std::ssize(pattern), 2000)),
      reserve_(std::move(reserve)) {
  int status = 0;
  PCRE2_SIZE offset = 0;
  code_.reset(pcre2_compile(code_units(pattern), pattern.size(), PCRE2_ANCHORED | PCRE2_ENDANCHORED, &status,
                            &offset, nullptr),
              pcre2_code_free);
  if (!code_) {
    throw InputError("{}: '{}' is not a valid regex: {} at character {}; correct it", place_, pattern,
                     explain(status), offset + 1);
  }
}

bool PathRegex::matches(const std::string& path) const {
  const std::unique_ptr<pcre2_match_data, void (*)(pcre2_match_data*)> match(
      pcre2_match_data_create(1, nullptr), pcre2_match_data_free);
  const std::unique_ptr<pcre2_match_context, void (*)(pcre2_match_context*)> context(
      pcre2_match_context_create(nullptr), pcre2_match_context_free);
  if (!match || !context) throw std::bad_alloc();
  constexpr uint32_t kMaxHeapKiB = 16 * 1024;
  pcre2_set_heap_limit(context.get(), kMaxHeapKiB);
  const auto match_within = [&](int64_t steps) {
    pcre2_set_match_limit(context.get(), static_cast<uint32_t>(steps));
    return pcre2_match(code_.get(), code_units(path), path.size(), 0, 0, match.get(), context.get());
  };
  // PCRE2 does not say how many steps a match took, so a costly one is tried under ever higher limits.
  int status = match_within(free_steps_);
  for (int64_t steps = 2 * free_steps_; status == PCRE2_ERROR_MATCHLIMIT; steps *= 2) {
    if (steps > reserve_->steps) {
      throw InputError("{}: the regex backtracks past the limit of {} steps in all, at '{}'; simplify it",
                       place_, Reserve().steps, path);
    }
    status = match_within(steps);
    reserve_->steps -= steps;
  }
  if (status >= 0 || status == PCRE2_ERROR_NOMATCH) return status >= 0;
  throw InputError("{}: the regex cannot be run on '{}': {}; simplify it", place_, path, explain(status));
}

}  // namespace peftrun
