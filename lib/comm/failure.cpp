#include "comm/failure.hpp"

#include <c10/util/Exception.h>
#include <unistd.h>

#include <filesystem>

#include "core/console/log.hpp"
#include "core/strings.hpp"

namespace peftrun {
namespace {

const char* ways_to_save_memory(std::string_view phase) {
  if (phase == "check") return "use less data or fewer ranks on a host";
  if (phase == "load") {
    return "use more ranks with distributed.shard_over: all, quantize with model.quantization, or on GPUs "
           "set distributed.offload: weights";
  }
  if (phase == "generate") {
    return "give fewer or shorter prompts, lower train.micro_batch_tokens, quantize with model.quantization, "
           "or use more ranks";
  }
  if (phase.starts_with("step") || phase.starts_with("evaluat")) {
    return "lower train.micro_batch_tokens or data.max_length, leave train.gradient_checkpointing on, set "
           "distributed.offload, or use more ranks";
  }
  return "lower adapter.rank, name fewer adapter.targets or adapter.modules_to_save, set "
         "distributed.offload, or use "
         "more ranks";
}

}  // namespace

Error current_failure(std::string_view phase) {
  const auto out_of_memory = [&](const char* cause) {
    return RunError("{}: out of memory ({}); {}", phase, cause, ways_to_save_memory(phase));
  };
  try {
    throw;
  } catch (const Error& error) {
    return error.code() == ExitCode::kFailed ? RunError("{}: {}", phase, error.what()) : error;
  } catch (const std::bad_alloc& error) {
    return out_of_memory(error.what());
  } catch (const c10::OutOfMemoryError& error) {
    // LibTorch ends by advising expandable segments, which peftrun turns on by itself.
    const std::string cause = error.what_without_backtrace();
    return out_of_memory(cause.substr(0, cause.find(" If reserved but unallocated")).c_str());
  } catch (const c10::Error& error) {
    // The host's allocator, pinned memory and cuBLAS report it as a plain error.
    const std::string_view cause = error.what_without_backtrace();
    for (const char* sign : {"can't allocate memory", "out of memory", "ALLOC_FAILED"}) {
      if (cause.find(sign) != std::string_view::npos) return out_of_memory(error.what_without_backtrace());
    }
    return RunError("{}: {}", phase, cause);
  } catch (const std::filesystem::filesystem_error& error) {
    if (error.code() == std::errc::no_space_on_device || error.code().value() == EDQUOT)
      return RunError("{}: {}: {}; free some space", phase, error.path1().string(), error.code().message());
    return InputError("{}: {}; check the path and its permissions", error.path1().string(),
                      error.code().message());
  } catch (const std::exception& error) {
    return RunError("{}: {}", phase, error.what());
  }
}

void plant_fault(int rank, std::string_view phase) {
  static const std::optional<std::string> fault = environment_variable("PEFTRUN_FAULT");
  if (!fault) return;
  const auto is = [&](std::string_view kind) { return *fault == fmt::format("{}:{}:{}", rank, kind, phase); };
  if (is("throw")) throw std::runtime_error("a fault planted by PEFTRUN_FAULT");
  if (is("memory")) throw std::bad_alloc();
  if (is("hang")) log::info("{}: hanging, as PEFTRUN_FAULT asks", phase);
  while (is("hang")) ::pause();
}

}  // namespace peftrun
