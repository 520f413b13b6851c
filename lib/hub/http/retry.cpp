#include "hub/http/retry.hpp"

#include <algorithm>
#include <chrono>
#include <cmath>
#include <random>
#include <thread>

#include "core/console/log.hpp"
#include "core/units.hpp"
#include "hub/names.hpp"

namespace peftrun::hub {
namespace {

constexpr double kLongestBackOffSeconds = 30;
constexpr double kLongestRequestedSeconds = 600;

// Keeps hosts that failed together from retrying together.
double jitter() {
  std::random_device device;
  return std::uniform_real_distribution(1.0, 1.25)(device);
}

}  // namespace

void Retrier::pause_or_give_up(const NetworkError& error) {
  if (error.wait_seconds() > kLongestRequestedSeconds) {
    throw RunError("{}: {}, and asks for a pause of {}; run again then", subject_, error.what(),
                   format_duration(error.wait_seconds()));
  }
  if (!error.may_pass() || failures_ >= settings_.retries) {
    throw RunError("{}: {}; check the network and HF_ENDPOINT, then run again to resume", subject_,
                   error.what());
  }
  const double back_off = std::ldexp(settings_.first_retry_seconds, failures_++);
  const double seconds =
      std::max(std::min(back_off, kLongestBackOffSeconds) * jitter(), error.wait_seconds());
  log::warn("{}: {}; retry {} of {} in {}", subject_, error.what(), failures_, settings_.retries,
            format_duration(seconds));
  // In naps, since a thread that never runs is taken for hung.
  const int naps = 1 + static_cast<int>(10 * seconds);
  for (int nap = 0; nap < naps; ++nap)
    std::this_thread::sleep_for(std::chrono::duration<double>(seconds / naps));
}

double requested_wait(const Response& response, std::time_t now) {
  const std::string retry_after = response.header("retry-after");
  if (const auto seconds = parse_count(retry_after)) return static_cast<double>(*seconds);
  if (std::tm date{}; ::strptime(retry_after.c_str(), "%a, %d %b %Y %H:%M:%S GMT", &date) != nullptr) {
    return std::max(0.0, std::difftime(::timegm(&date), now));
  }
  // RateLimit: "api";r=0;t=55 means that the quota returns in 55 seconds. It comes with every status.
  const std::string limit = response.header("ratelimit");
  const size_t mark = limit.find(";t=");
  if (response.status != 429 || mark == std::string::npos) return 0;
  const std::string rest = limit.substr(mark + 3);
  return static_cast<double>(parse_count(rest.substr(0, rest.find_first_of(";,"))).value_or(0));
}

}  // namespace peftrun::hub
