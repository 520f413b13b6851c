#include "comm/liveness/heartbeats.hpp"

#include <utility>

namespace peftrun {

Heartbeats::Heartbeats(MpiThread& mpi, int rank, int size) : mpi_(mpi) {
  for (int other = 0; other < size; ++other) {
    if ((rank == 0) != (other == 0)) peers_.emplace(other, Peer());
  }
  mpi_.run([&](MpiThread::Requests& requests) {
    check_mpi(MPI_Comm_idup(MPI_COMM_WORLD, &comm_, &requests.emplace_back()), "MPI_Comm_idup");
  });
}

// MPI wants every message received before it ends. A peer's last pulse shows that no more are under way.
Heartbeats::~Heartbeats() {
  const Pulse last{.is_leaving = true};
  mpi_.run([&](MpiThread::Requests& requests) {
    for (auto& [rank, peer] : peers_) {
      requests.push_back(peer.sending);
      MPI_Isend(&last, sizeof last, MPI_BYTE, rank, 0, comm_, &requests.emplace_back());
    }
    for (auto& [rank, peer] : peers_) {
      while (!peer.has_left) receive(rank);
    }
  });
  mpi_.run([&](MpiThread::Requests&) { MPI_Comm_free(&comm_); });
}

std::map<int, Pulse> Heartbeats::beat(const Pulse& mine) {
  const std::scoped_lock lock(mutex_);
  if (!std::exchange(is_queued_, true)) {
    mpi_.submit([this, mine](MpiThread::Requests&) {
      send(mine);
      receive_all();
      const std::scoped_lock done(mutex_);
      is_queued_ = false;
    });
  }
  return std::exchange(arrived_, {});
}

// An error here is not reported: the peer then falls silent, which is.
void Heartbeats::send(const Pulse& mine) {
  for (auto& [rank, peer] : peers_) {
    int is_free = 0;
    MPI_Test(&peer.sending, &is_free, MPI_STATUS_IGNORE);
    if (is_free == 0) continue;
    peer.outgoing = mine;
    MPI_Isend(&peer.outgoing, sizeof(Pulse), MPI_BYTE, rank, 0, comm_, &peer.sending);
  }
}

void Heartbeats::receive(int from) {
  Pulse pulse;
  if (MPI_Recv(&pulse, sizeof pulse, MPI_BYTE, from, 0, comm_, MPI_STATUS_IGNORE) != MPI_SUCCESS) {
    peers_.at(from).has_left = true;
    return;
  }
  peers_.at(from).has_left = pulse.is_leaving;
  const std::scoped_lock lock(mutex_);
  arrived_[from] = pulse;
}

void Heartbeats::receive_all() {
  // A probe that finds nothing makes MPI look at the network, so only some more of them mean that nothing
  // came.
  constexpr int kProbes = 16;
  for (int misses = 0; misses < kProbes;) {
    int found = 0;
    MPI_Status status;
    MPI_Iprobe(MPI_ANY_SOURCE, 0, comm_, &found, &status);
    if (found != 0) receive(status.MPI_SOURCE);
    misses = found != 0 ? 0 : misses + 1;
  }
}

}  // namespace peftrun
