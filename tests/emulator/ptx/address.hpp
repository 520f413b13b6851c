#pragma once

#include <cstdint>

// How the interpreter lays out addresses. The top 16 bits of a generic address name a window. Every variable
// of a module or in shared memory starts a slot of its own, so running off its end reaches no neighbour.
namespace emulator::ptx {

enum class Window : uint16_t { kGlobal, kShared, kLocal, kParameters, kVariables };

// The state space that an instruction names. An address in the shared space is the low 32 bits of its generic
// address; in every other space it is the generic address.
enum class Space : uint8_t { kGeneric, kGlobal, kShared, kLocal, kParameter, kConstant };

constexpr int kWindowShift = 48;
constexpr int kVariableSlotShift = 32;
constexpr int kSharedSlotShift = 20;

// Slot 0 is empty, for null pointers to fault. The static variables follow the dynamic one.
constexpr uint32_t kDynamicSharedSlot = 1;

constexpr Window window_of(uint64_t address) { return static_cast<Window>(address >> kWindowShift); }
constexpr uint64_t start_of(Window window) { return static_cast<uint64_t>(window) << kWindowShift; }

}  // namespace emulator::ptx
