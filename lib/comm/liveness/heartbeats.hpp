#pragma once

#include <array>
#include <map>
#include <mutex>

#include "comm/mpi_thread.hpp"

namespace peftrun {

// What a rank says of itself.
struct Pulse {
  double idle_seconds = 0;  // Since it last made progress.
  bool is_waiting = false;  // For other ranks.
  bool is_leaving = false;  // This is its last pulse.
  std::array<char, 64> place{};
};

// Pulses between the root and each other rank, on a communicator of their own. They are not a collective, so
// one rank's silence does not hide the others.
class Heartbeats {
 public:
  // All ranks must construct and destroy it together.
  Heartbeats(MpiThread& mpi, int rank, int size);
  Heartbeats(const Heartbeats&) = delete;
  Heartbeats& operator=(const Heartbeats&) = delete;
  ~Heartbeats();

  // Queues this rank's pulse, and returns by rank those that have come since the last call. It never blocks.
  std::map<int, Pulse> beat(const Pulse& mine);

 private:
  struct Peer {
    Pulse outgoing;
    MPI_Request sending = MPI_REQUEST_NULL;
    bool has_left = false;
  };

  // These run on the MPI thread.
  void send(const Pulse& mine);
  void receive(int from);
  void receive_all();

  MpiThread& mpi_;
  MPI_Comm comm_ = MPI_COMM_NULL;
  std::map<int, Peer> peers_;
  std::mutex mutex_;
  std::map<int, Pulse> arrived_;
  bool is_queued_ = false;
};

}  // namespace peftrun
