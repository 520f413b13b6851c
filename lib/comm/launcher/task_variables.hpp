#pragma once

#include <algorithm>
#include <array>

#include "core/strings.hpp"

// What the environment says of the launcher that started this process.
namespace peftrun {

// Where launchers put the number of tasks: Open MPI, MPICH and its kin, srun, torchrun.
constexpr std::array kTaskCountVariables{"OMPI_COMM_WORLD_SIZE", "PMI_SIZE", "SLURM_STEP_NUM_TASKS",
                                         "LOCAL_WORLD_SIZE"};

// Whether an MPI launcher is there to answer MPI_Init. Without one, starting MPI only costs time.
inline bool has_mpi_launcher() {
  return std::ranges::any_of(std::array{"PMIX_RANK", "PMI_RANK"},
                             [](const char* name) { return environment_variable(name).has_value(); });
}

// Whether this process is one of a launcher's tasks. The lone shell of `srun --pty` does not count.
inline bool is_launched_task() {
  return has_mpi_launcher() || std::ranges::any_of(kTaskCountVariables, [](const char* name) {
           return environment_variable(name).value_or("1") != "1";
         });
}

}  // namespace peftrun
