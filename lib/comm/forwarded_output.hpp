#pragma once

// Open MPI 5's mpirun holds back a rank's unfinished line, and prints it with whatever it next reads from
// that rank, on that stream. So a log line that overtakes the end of a long or streamed result takes part of
// the result to stderr. Under a launcher, such a result is printed after this call, and nothing is logged
// after it.
namespace peftrun {

// Waits, for a few seconds at most, until the launcher has read all that was logged.
void wait_for_log_delivery();

}  // namespace peftrun
