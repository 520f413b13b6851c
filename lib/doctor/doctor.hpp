#pragma once

#include <functional>

#include "comm/world.hpp"
#include "config/values/devices.hpp"
#include "doctor/report.hpp"

namespace peftrun {

// Checks every part that depends on the hardware, on every rank. A check passes only if it does on all, and
// all get the same report. All ranks must call it. `show` gets the text as it grows, since a fault may abort
// the job.
DoctorReport examine(DeviceChoice device, World& world, const std::function<void(const std::string&)>& show);

}  // namespace peftrun
