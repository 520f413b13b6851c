#pragma once

#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <type_traits>
#include <vector>

#include "core/error.hpp"

namespace peftrun {

class Monitor;
class MpiThread;

// A failure that every rank has learned of, so all can end in order.
class AgreedFailure : public Error {
 public:
  using Error::Error;
};

// The job's ranks, and the control messages between them. Without a launcher it is one rank, and MPI is not
// started.
class World {
 public:
  World();
  World(const World&) = delete;
  World& operator=(const World&) = delete;
  ~World();

  int rank() const { return rank_; }
  int size() const { return static_cast<int>(host_leaders_.size()); }
  bool is_root() const { return rank_ == 0; }
  bool has_launcher() const { return mpi_ != nullptr; }
  // The lowest rank on the host of `rank`.
  int host_leader(int rank) const { return host_leaders_.at(rank); }
  // The ranks on this host, in order, and this rank's index among them.
  std::vector<int> host_ranks() const;
  int index_on_host() const;

  // Every rank's message, by rank. All ranks must call it.
  std::vector<std::string> exchange(const std::string& message);
  std::string from_root(const std::string& message) { return exchange(is_root() ? message : "").front(); }
  bool root_says(bool answer) { return !from_root(answer ? "yes" : "").empty(); }

  // The least of all ranks' values. All ranks must call it.
  int smallest(int value);

  // Ranks that differ in `what` would take different paths and hang, or average different things. Throws
  // AgreedFailure if any does.
  void check_same(const std::string& what, const std::string& mine);

  // Runs work that does not communicate, then has all ranks agree on the outcome. That agreement is the
  // barrier. If any rank failed, all throw the same AgreedFailure.
  template <typename Work>
  auto phase(std::string_view name, Work&& work) {
    return run(&World::agree, name, std::forward<Work>(work));
  }

  // Runs work that communicates. The others may be waiting inside a collective, so a failure that is not
  // agreed aborts the job.
  template <typename Work>
  auto lockstep(std::string_view name, Work&& work) {
    return run(&World::abort_on_failure, name, std::forward<Work>(work));
  }

  // From now on a rank that neither works nor waits for one that does ends the job within this time. A rank
  // that falls silent always does.
  void expect_progress(double timeout_seconds);

  // The name of the innermost phase that is running. Any thread may ask.
  std::string place() const;

  // Prints the message, after place(), and ends every rank. Any thread may call it.
  [[noreturn]] void abort(ExitCode code, const std::string& message);

  // Only with more than one rank.
  MpiThread& mpi() { return *mpi_; }

 private:
  using Guard = void (World::*)(std::string_view, const std::function<void()>&);

  template <typename Work>
  auto run(Guard guard, std::string_view name, Work&& work) {
    if constexpr (std::is_void_v<std::invoke_result_t<Work>>) {
      (this->*guard)(name, work);
    } else {
      std::optional<std::invoke_result_t<Work>> result;
      (this->*guard)(name, [&] { result.emplace(work()); });
      return *std::move(result);
    }
  }

  void join_ranks();
  [[noreturn]] void end_job(ExitCode code, const std::string& message);
  void agree(std::string_view name, const std::function<void()>& work);
  void abort_on_failure(std::string_view name, const std::function<void()>& work);

  std::unique_ptr<MpiThread> mpi_;
  int rank_ = 0;
  std::vector<int> host_leaders_{0};
  std::vector<std::string> hosts_;
  std::unique_ptr<Monitor> monitor_;
};

std::string host_name();

// Throws AgreedFailure unless all ranks run the same executable.
void check_same_build(World& world);

// Throws InputError if the launcher started more tasks than MPI joined, which would run the job once on each.
void check_launch(const World& world);

}  // namespace peftrun
