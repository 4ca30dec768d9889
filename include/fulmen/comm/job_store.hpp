#pragma once

#include <chrono>
#include <cstdint>
#include <exception>
#include <map>
#include <mutex>
#include <optional>
#include <string>
#include <string_view>
#include <thread>

#include <fmt/format.h>
#include <torch/csrc/distributed/c10d/FileStore.hpp>
#include <torch/csrc/distributed/c10d/PrefixStore.hpp>
#include <torch/csrc/distributed/c10d/TCPStore.hpp>

#include <fulmen/base/os/descriptor.hpp>
#include <fulmen/base/text.hpp>
#include <fulmen/comm/cluster.hpp>
#include <fulmen/comm/communicator.hpp>
#include <fulmen/comm/master_address.hpp>

namespace fulmen::detail {

inline std::string meeting_place(const Cluster& cluster) {
  if (!cluster.store_file.empty()) return cluster.store_file.string();
  return fmt::format("{}:{}", cluster.master_addr, cluster.master_port);
}

inline c10::intrusive_ptr<c10d::Store> open_store(const Cluster& cluster, std::chrono::milliseconds timeout) {
  occupy_standard_descriptors();
  if (!cluster.store_file.empty()) return c10::make_intrusive<c10d::FileStore>(cluster.store_file.string(), -1);
  c10d::TCPStoreOptions options;
  options.port = static_cast<std::uint16_t>(cluster.master_port);
  options.isServer = cluster.rank == 0 && !cluster.launcher_hosts_store;
  options.waitWorkers = false;
  options.timeout = timeout;
  if (options.isServer) options.masterListenFd = listen_as_master(cluster);  // or it listens on every interface
  try {
    return c10::make_intrusive<c10d::TCPStore>(cluster.master_addr, options);
  } catch (const std::exception& error) {
    throw DistributedError{fmt::format("rank {} cannot {} {}. Check MASTER_ADDR and MASTER_PORT. ({})", cluster.rank,
                                       options.isServer ? "listen at" : "reach rank 0 at", meeting_place(cluster),
                                       first_line(error.what()))};
  }
}

inline constexpr std::chrono::milliseconds store_polling_pause{5};

inline std::string absence_message(const Cluster& cluster, std::string_view ranks, std::chrono::milliseconds timeout) {
  return fmt::format("rank {} of {} did not arrive at {} within {} s.", ranks, cluster.world_size,
                     meeting_place(cluster), std::chrono::duration<double>{timeout}.count());
}

/// The store at which a job's groups meet. It stays open until the process ends: were it reopened, a quick rank could
/// reach the old server just before it closes.
///
/// torchrun's store outlives the processes, so each attempt needs keys of its own, and each of its agents counts
/// restarts for itself. So every rank draws a ticket, and rank 0's names the attempt. It announces that together with
/// the number of tickets drawn, by which the others can tell the announcement from those of earlier attempts.
class JobStore {
 public:
  static JobStore& of(const Cluster& cluster, std::chrono::milliseconds timeout) {
    static std::mutex mutex;
    static std::map<std::string, JobStore> stores;
    const std::scoped_lock lock{mutex};
    JobStore& job = stores[meeting_place(cluster)];
    if (!job.store_) job.store_ = open_store(cluster, timeout);
    job.store_->setTimeout(timeout);
    return job;
  }

  /// Keys for the next group of this job.
  c10::intrusive_ptr<c10d::Store> next_group(const Cluster& cluster, std::chrono::milliseconds timeout) {
    const std::scoped_lock lock{mutex_};
    if (!attempt_ && cluster.launcher_hosts_store) attempt_ = learn_attempt(cluster, timeout);
    if (!attempt_) attempt_ = cluster.store_file.empty() ? "" : cluster.attempt;
    return c10::make_intrusive<c10d::PrefixStore>(fmt::format("fulmen/{}/{}", *attempt_, groups_++), store_);
  }

  /// Call it again and again while waiting for the other ranks to arrive.
  void announce(const Cluster& cluster) {
    if (cluster.rank != 0 || !cluster.launcher_hosts_store) return;
    store_->set(announcement, fmt::format("{} {}", store_->add(tickets, 0), *attempt_));
  }

 private:
  static constexpr const char* tickets = "fulmen/tickets";
  static constexpr const char* announcement = "fulmen/attempt";

  std::string learn_attempt(const Cluster& cluster, std::chrono::milliseconds timeout) {
    const std::int64_t ticket = store_->add(tickets, 1);
    if (cluster.rank == 0) {
      // NCCL's watchdog sets this without any prefix. Left there, it would make the next attempt's watchdog give up
      // too.
      store_->deleteKey("exception_dump");
      return std::to_string(ticket);
    }
    const auto deadline = std::chrono::steady_clock::now() + timeout;
    for (; std::chrono::steady_clock::now() < deadline; std::this_thread::sleep_for(store_polling_pause)) {
      const std::string latest = store_->check({announcement}) ? store_->get_to_str(announcement) : "0";
      if (std::stoll(latest) >= ticket) return latest.substr(latest.find(' ') + 1);
    }
    throw DistributedError{absence_message(cluster, "0", timeout), 0};
  }

  std::mutex mutex_;
  c10::intrusive_ptr<c10d::Store> store_;
  std::optional<std::string> attempt_;
  int groups_ = 0;
};

}  // namespace fulmen::detail
