#include "emulator/ptx/module.hpp"

#include <cxxabi.h>

#include <algorithm>
#include <cstdlib>

#include "emulator/ptx/executor.hpp"
#include "emulator/ptx/parser.hpp"

namespace emulator::ptx {
namespace {

// LibTorch's kernels have names of thousands of characters, which start with what tells them apart.
std::string readable_name(std::string_view mangled) {
  constexpr size_t kLongest = 240;
  std::string name(mangled);
  if (char* demangled =
          name.starts_with("_Z") ? abi::__cxa_demangle(name.c_str(), nullptr, nullptr, nullptr) : nullptr) {
    name = demangled;
    std::free(demangled);
  }
  return name.size() > kLongest ? name.substr(0, kLongest) + "..." : name;
}

// A kernel that was compiled for another architecture than it was written for is often left with only `ret`.
bool is_empty(const Program& program) {
  return std::ranges::all_of(program.statements, [](const Statement& statement) {
    return statement.mnemonic == "ret" || statement.mnemonic == "exit";
  });
}

class InterpretedKernel final : public Kernel {
 public:
  InterpretedKernel(std::string_view name, Lexer header, Source& source, Variables& variables)
      : name_(name),
        source_(source),
        variables_(variables),
        body_(header),
        signature_(read_signature(body_)) {
    for (const Declaration& parameter : signature_.parameters) {
      parameters_.push_back({parameter.place_after(argument_bytes_), parameter.bytes});
    }
  }

  std::span<const Parameter> parameters() const override { return parameters_; }

  void run(const Launch& launch, std::span<const std::byte> arguments, const GlobalMemory& global) override {
    try {
      check(launch, arguments);
      if (!executor_) executor_.emplace(parse_kernel(signature_, body_, source_, variables_));
      if (is_empty(executor_->program())) throw Fault("the body is empty in this PTX");
      Memory memory(global, variables_, arguments.first(argument_bytes_), executor_->program(),
                    launch.dynamic_shared_bytes);
      executor_->run(launch, memory);
    } catch (const Fault& fault) {
      throw Fault(std::string(fault.what()) + ", in kernel " + readable_name(name_));
    }
  }

 private:
  void check(const Launch& launch, std::span<const std::byte> arguments) const {
    const uint64_t threads = uint64_t{launch.block.x} * launch.block.y * launch.block.z;
    if (threads > signature_.max_threads) {
      throw Fault("too many threads for the launch bounds: " + std::to_string(threads) +
                  " in a block, of at most " + std::to_string(signature_.max_threads));
    }
    if (arguments.size() < argument_bytes_) {
      throw Fault("the arguments have " + std::to_string(arguments.size()) +
                  " bytes, but the parameters take " + std::to_string(argument_bytes_));
    }
  }

  std::string name_;
  Source& source_;
  Variables& variables_;
  Lexer body_;
  Signature signature_;
  std::vector<Parameter> parameters_;
  uint32_t argument_bytes_ = 0;
  std::optional<Executor> executor_;  // From the first run on
};

class InterpretedModule final : public Module {
 public:
  explicit InterpretedModule(std::string ptx) : source_(std::move(ptx)) {}

  Kernel& kernel(std::string_view name) override {
    std::string key(name);
    if (const auto found = kernels_.find(key); found != kernels_.end()) return found->second;
    const std::optional<Lexer> header = source_.function(name);
    if (!header) throw Fault("the module's PTX has no kernel " + readable_name(name));
    return kernels_.try_emplace(std::move(key), name, *header, source_, variables_).first->second;
  }

 private:
  Source source_;
  Variables variables_;
  std::unordered_map<std::string, InterpretedKernel> kernels_;
};

}  // namespace

std::unique_ptr<Module> load_module(std::string ptx) {
  return std::make_unique<InterpretedModule>(std::move(ptx));
}

}  // namespace emulator::ptx
