#include "data/readers/parquet_rows.hpp"

#include <dlfcn.h>

#include <algorithm>
#include <stdexcept>
#include <utility>

#include "core/error.hpp"
#include "core/files/files.hpp"
#include "core/files/program_folder.hpp"

namespace peftrun {
namespace {

constexpr const char* kModuleFile = "libpeftrun_parquet.so";

// A build has the module beside the program, and an installation under lib. It is never unloaded.
decltype(&peftrun_open_parquet) load_module(const std::string& path) {
  const fs::path installed = program_folder().parent_path() / "lib" / "peftrun" / kModuleFile;
  const fs::path library =
      fs::exists(program_folder() / kModuleFile) ? program_folder() / kModuleFile : installed;
  if (!fs::exists(library)) {
    throw InputError(
        "{}: it is a Parquet file, and {} is missing; build with -DPEFTRUN_PARQUET=ON and keep that file "
        "there or beside the program, or convert the rows to JSON Lines",
        path, library.string());
  }
  void* const handle = ::dlopen(library.c_str(), RTLD_LAZY | RTLD_LOCAL);
  void* const function = handle != nullptr ? ::dlsym(handle, "peftrun_open_parquet") : nullptr;
  if (function == nullptr)
    throw RunError(
        "{}: cannot load the Parquet reader: {}; install the version of Arrow, or with pip of pyarrow, "
        "that `peftrun --version` names",
        path, ::dlerror());
  return reinterpret_cast<decltype(&peftrun_open_parquet)>(function);
}

[[noreturn]] void fail(const std::string& place, const std::exception& error) {
  if (dynamic_cast<const std::length_error*>(&error) != nullptr)
    throw InputError("{}: {}", place, error.what());
  throw InputError("{}: cannot read it as Parquet ({}); if it is damaged or was cut off, fetch it again",
                   place, error.what());
}

}  // namespace

ParquetRows::ParquetRows(std::string path, const std::vector<std::string>& columns) : path_(std::move(path)) {
  const auto open = load_module(path_);
  try {
    file_.reset(open({path_, columns, kMaxRowBytes}));
  } catch (const std::exception& error) {
    fail(path_, error);
  }
}

std::optional<RawRow> ParquetRows::next() {
  if (!skip()) return std::nullopt;
  RawRow row{.item = passed_};
  try {
    row.json = file_->read(passed_ - 1);
  } catch (const std::exception& error) {
    fail(describe_place(path_, 0, row.item), error);
  }
  return row;
}

bool ParquetRows::skip() {
  if (passed_ >= file_->rows()) return false;
  ++passed_;
  return true;
}

double ParquetRows::share_read() const {
  return static_cast<double>(passed_) / static_cast<double>(std::max<int64_t>(file_->rows(), 1));
}

}  // namespace peftrun
