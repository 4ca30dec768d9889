#pragma once

#include <filesystem>
#include <optional>
#include <string>
#include <string_view>

#include <fulmen/base/named.hpp>

namespace fulmen {

/// One process's place in a job, and where the job's ranks meet.
struct Cluster {
  [[no_unique_address]] detail::NamedOnly named_only{};
  std::string attempt{};                 ///< In `store_file`, tells a restarted job's ranks from earlier ones.
  bool launcher_hosts_store{false};      ///< Whether something other than rank 0 listens at the master address.
  int local_rank{0};                     ///< The rank among the processes of this machine.
  std::string master_addr{"127.0.0.1"};  ///< The machine of rank 0.
  int master_port{29500};                ///< The port at which the ranks meet.
  bool one_machine{false};               ///< Whether all ranks are known to be on this machine.
  int rank{0};                           ///< The rank in the whole job.
  std::filesystem::path store_file{};    ///< If set, the ranks meet in this file and at no port.
  int world_size{1};                     ///< The number of processes in the job.
};

namespace detail {

inline constexpr const char* launch_folder_variable = "FULMEN_LAUNCH_FOLDER";

/// A variable's value, empty if it is not set.
using Environment = std::string (*)(const char* name);

/// The first machine of a SLURM list: `gpu[07-09,12]-ib,cpu1` gives `gpu07-ib`.
std::string first_node(std::string_view nodes);

std::optional<Cluster> read_cluster(Environment environment);

}  // namespace detail

/// Reads what `launch`, `torchrun`, `mpirun` or `srun` told this process. Empty if none of them started it.
std::optional<Cluster> detect_cluster();

}  // namespace fulmen
