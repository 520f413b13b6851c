#include "comm/world.hpp"

#include <unistd.h>

#include <algorithm>
#include <array>
#include <chrono>
#include <csignal>
#include <cstdlib>
#include <numeric>

#include "comm/failure.hpp"
#include "comm/launcher/task_variables.hpp"
#include "comm/liveness/monitor.hpp"
#include "comm/liveness/stoppable_sleep.hpp"
#include "core/console/log.hpp"
#include "core/files/file_digest.hpp"
#include "core/process/supervisor_link.hpp"
#include "core/strings.hpp"
#include "core/units.hpp"

namespace peftrun {
namespace {

// Until a config gives distributed.timeout, and for commands that have none.
constexpr double kDefaultTimeoutSeconds = 600;
// How long MPI_Abort may take. MPI's thread may itself be stuck, and an exit also ends the job.
constexpr double kAbortSeconds = 5;

// Ends the process unless it is destroyed in time. It covers MPI's blocking start and end, when no monitor
// runs.
class Deadline {
 public:
  Deadline(double seconds, const char* what)
      : thread_([=](const std::stop_token& stop) {
          if (!sleep_unless_stopped(seconds, stop)) return;
          log::error(
              fmt::format("on {}: MPI did not {} within {}, so a rank is stopped or cut off; check that the "
                          "hosts reach each other",
                          host_name(), what, format_duration(seconds)));
          report_exit(ExitCode::kFailed);
          std::_Exit(static_cast<int>(ExitCode::kFailed));
        }) {}

 private:
  std::jthread thread_;
};

// Names the place that a rank is in, while it lives.
class Place {
 public:
  Place(Monitor& monitor, std::string_view name) : monitor_(monitor), outer_(monitor.place()) {
    monitor.set_place(std::string(name));
  }
  Place(const Place&) = delete;
  Place& operator=(const Place&) = delete;
  ~Place() { monitor_.set_place(outer_); }

 private:
  Monitor& monitor_;
  std::string outer_;
};

// Ranks often fail together. Later speakers hold back, so that the first abort ends them before they repeat
// it.
double hold_back_seconds(int turn) { return std::min(turn, 2) + 0.01 * turn; }

[[noreturn]] void speak_and_abort(MpiThread* mpi, ExitCode code, const std::string& message, double hold_back,
                                  double abort_seconds) {
  static std::mutex first_speaker;
  first_speaker.lock();
  std::signal(SIGTERM, SIG_DFL);
  std::this_thread::sleep_for(std::chrono::duration<double>(hold_back));
  log::error(message);
  report_exit(code);  // A supervisor then ends the other ranks.
  if (mpi != nullptr && !is_supervised()) {
    const auto task =
        mpi->submit([code](MpiThread::Requests&) { MPI_Abort(MPI_COMM_WORLD, static_cast<int>(code)); });
    mpi->wait(*task, abort_seconds);
  }
  std::_Exit(static_cast<int>(code));
}

// Another rank than the root finds a hang only if the root is silent, so rank 1 need not wait its turn
// either.
[[noreturn]] void end_hung_job(MpiThread* mpi, int rank, const std::string& message, double seconds_left) {
  const double hold_back = std::min(hold_back_seconds(std::max(rank - 1, 0)), 0.7 * seconds_left);
  speak_and_abort(mpi, ExitCode::kFailed, message, hold_back, std::min(kAbortSeconds, 0.2 * seconds_left));
}

}  // namespace

World::World() {
  const Deadline deadline(kDefaultTimeoutSeconds, "start");
  if (has_mpi_launcher()) join_ranks();
  hosts_ = exchange(host_name());
  monitor_ = std::make_unique<Monitor>(mpi_.get(), rank_, hosts_, kDefaultTimeoutSeconds,
                                       [this](const std::string& hang, double seconds_left) {
                                         end_hung_job(mpi_.get(), rank_, hang, seconds_left);
                                       });
}

void World::join_ranks() {
  mpi_ = std::make_unique<MpiThread>();
  mpi_->run([&](MpiThread::Requests&) {
    int size = 0;
    check_mpi(MPI_Comm_rank(MPI_COMM_WORLD, &rank_), "MPI_Comm_rank");
    check_mpi(MPI_Comm_size(MPI_COMM_WORLD, &size), "MPI_Comm_size");
    MPI_Comm host = MPI_COMM_NULL;
    check_mpi(MPI_Comm_split_type(MPI_COMM_WORLD, MPI_COMM_TYPE_SHARED, rank_, MPI_INFO_NULL, &host),
              "MPI_Comm_split_type");
    int leader = rank_;
    check_mpi(MPI_Bcast(&leader, 1, MPI_INT, 0, host), "MPI_Bcast");
    check_mpi(MPI_Comm_free(&host), "MPI_Comm_free");
    host_leaders_.resize(size);
    check_mpi(MPI_Allgather(&leader, 1, MPI_INT, host_leaders_.data(), 1, MPI_INT, MPI_COMM_WORLD),
              "MPI_Allgather");
  });
  log::set_speaking(is_root());
}

World::~World() {
  const Deadline deadline(monitor_->timeout_seconds(), "end");
  monitor_.reset();
  mpi_.reset();
}

void World::expect_progress(double timeout_seconds) { monitor_->expect_progress(timeout_seconds); }

std::string World::place() const { return monitor_->place(); }

std::vector<int> World::host_ranks() const {
  std::vector<int> ranks;
  for (int other = 0; other < size(); ++other) {
    if (host_leader(other) == host_leader(rank_)) ranks.push_back(other);
  }
  return ranks;
}

int World::index_on_host() const {
  return static_cast<int>(
      std::count(host_leaders_.begin(), host_leaders_.begin() + rank_, host_leader(rank_)));
}

std::vector<std::string> World::exchange(const std::string& message) {
  if (size() == 1) return {message};
  const int length = static_cast<int>(message.size());
  std::vector<int> lengths(size());
  mpi_->run([&](MpiThread::Requests& requests) {
    check_mpi(MPI_Iallgather(&length, 1, MPI_INT, lengths.data(), 1, MPI_INT, MPI_COMM_WORLD,
                             &requests.emplace_back()),
              "MPI_Iallgather");
  });
  std::vector<int> starts(size());
  std::exclusive_scan(lengths.begin(), lengths.end(), starts.begin(), 0);
  std::string joined(starts.back() + lengths.back(), '\0');
  if (!joined.empty()) {
    mpi_->run([&](MpiThread::Requests& requests) {
      check_mpi(MPI_Iallgatherv(message.data(), length, MPI_CHAR, joined.data(), lengths.data(),
                                starts.data(), MPI_CHAR, MPI_COMM_WORLD, &requests.emplace_back()),
                "MPI_Iallgatherv");
    });
  }
  std::vector<std::string> messages(size());
  for (int other = 0; other < size(); ++other) messages[other] = joined.substr(starts[other], lengths[other]);
  return messages;
}

int World::smallest(int value) {
  for (const std::string& other : exchange(std::to_string(value))) value = std::min(value, std::stoi(other));
  return value;
}

void World::check_same(const std::string& what, const std::string& mine) {
  const std::string roots = from_root(mine);
  phase("check", [&] {
    if (mine == roots) return;
    throw InputError("its {} differs from rank 0's; give every rank the same program, command and files",
                     what);
  });
}

void World::agree(std::string_view name, const std::function<void()>& work) {
  const Place place(*monitor_, name);
  std::string outcome;  // Empty, or the exit code as one byte and then the message.
  try {
    plant_fault(rank_, name);
    work();
  } catch (const std::exception&) {
    const Error failure = current_failure(name);
    outcome = static_cast<char>(failure.code()) + std::string(failure.what());
  }
  const std::vector<std::string> outcomes = exchange(outcome);
  const auto first = std::ranges::find_if_not(outcomes, &std::string::empty);
  if (first == outcomes.end()) return;
  const auto failed_rank = first - outcomes.begin();
  const std::string where =
      failed_rank == 0 ? "" : fmt::format("on rank {} ({}): ", failed_rank, hosts_[failed_rank]);
  throw AgreedFailure(static_cast<ExitCode>(first->front()), where + first->substr(1));
}

void World::abort_on_failure(std::string_view name, const std::function<void()>& work) {
  const Place place(*monitor_, name);
  try {
    plant_fault(rank_, name);
    work();
  } catch (const AgreedFailure&) {
    throw;
  } catch (const std::exception&) {
    const Error failure = current_failure(name);
    if (size() == 1) throw AgreedFailure(failure.code(), failure.what());
    end_job(failure.code(), fmt::format("on rank {} ({}): {}", rank_, host_name(), failure.what()));
  }
  agree(name, [] {});
}

void World::abort(ExitCode code, const std::string& message) {
  end_job(code, fmt::format("on rank {} ({}): {}: {}", rank_, host_name(), place(), message));
}

void World::end_job(ExitCode code, const std::string& message) {
  const std::optional<std::string> cause = monitor_->suspicion();
  speak_and_abort(mpi_.get(), code, cause ? *cause + "\n" + message : message, hold_back_seconds(rank_),
                  kAbortSeconds);
}

std::string host_name() {
  std::array<char, 256> name{};
  ::gethostname(name.data(), name.size() - 1);
  return name.data();
}

void check_same_build(World& world) {
  if (world.size() == 1) return;
  world.check_same("build of peftrun", world.phase("check", [] { return file_digest("/proc/self/exe"); }));
}

void check_launch(const World& world) {
  for (const char* variable : kTaskCountVariables) {
    const auto tasks = environment_variable(variable);
    if (!tasks) continue;
    if (world.size() > 1 || *tasks == "1") return;
    throw InputError(
        "the launcher started {} tasks ({}), but MPI sees this one alone, so each would run the whole job; "
        "use `peftrun COMMAND --ranks N` on one host, and on several `srun --mpi=pmix` or the mpirun of the "
        "MPI that peftrun was built with",
        *tasks, variable);
  }
}

}  // namespace peftrun
