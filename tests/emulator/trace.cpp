#include "emulator/trace.hpp"

#include <fmt/format.h>

#include <cstdio>

#include "emulator/fail.hpp"
#include "emulator/settings.hpp"

namespace emulator {
namespace {

std::FILE* open_trace() {
  if (settings().trace_folder.empty()) return nullptr;
  const std::string path = fmt::format("{}/rank-{}.jsonl", settings().trace_folder, settings().rank);
  std::FILE* file = std::fopen(path.c_str(), "we");
  if (file == nullptr) fail("cannot write {}; give a folder that exists", path);
  std::setvbuf(file, nullptr, _IOLBF, BUFSIZ);  // The process may end without flushing.
  return file;
}

std::FILE* trace_file() {
  static std::FILE* const file = open_trace();
  return file;
}

}  // namespace

bool is_traced() { return trace_file() != nullptr; }

void trace_with(const char* event, fmt::string_view fields, fmt::format_args arguments) {
  const std::string line = fmt::format("{{\"event\":\"{}\",{}}}\n", event, fmt::vformat(fields, arguments));
  std::fputs(line.c_str(), trace_file());
}

void trace_host_wait(const char* call) { trace("host_wait", R"("call":"{}")", call); }

}  // namespace emulator
