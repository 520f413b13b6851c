#include "text/jinja/budget.hpp"

#include <limits>

#include "text/jinja/fault.hpp"

namespace peftrun::jinja {
namespace {

constexpr int64_t kUnlimited = std::numeric_limits<int64_t>::max() / 2;

struct Account {
  int64_t max_steps = kUnlimited;
  int64_t steps = 0;
  int64_t free_bytes = kUnlimited;
};

constinit thread_local Account account;

}  // namespace

Budget::Budget(int64_t max_steps) { account = {.max_steps = max_steps, .free_bytes = kMaxHeldBytes}; }

Budget::~Budget() { account = {}; }

void spend(size_t steps) {
  account.steps += static_cast<int64_t>(steps);
  if (account.steps > account.max_steps)
    throw Fault("the template takes more than {} steps", account.max_steps);
}

Held::~Held() { account.free_bytes += static_cast<int64_t>(bytes_); }

void Held::set(size_t bytes) {
  const int64_t more = static_cast<int64_t>(bytes) - static_cast<int64_t>(bytes_);
  if (more > account.free_bytes)
    throw Fault("the template holds more than {} MiB at once", kMaxHeldBytes >> 20U);
  account.free_bytes -= more;
  bytes_ = bytes;
}

}  // namespace peftrun::jinja
