#pragma once

#include <algorithm>
#include <array>
#include <charconv>
#include <filesystem>
#include <limits>
#include <optional>
#include <string>
#include <string_view>
#include <system_error>

#include <fulmen/base/errors.hpp>
#include <fulmen/base/named.hpp>
#include <fulmen/base/os/environment.hpp>
#include <fulmen/base/os/shell.hpp>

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

inline std::optional<int> number_variable(Environment environment, const char* name, int least,
                                          int most = std::numeric_limits<int>::max()) {
  const std::string text = environment(name);
  if (text.empty()) return std::nullopt;
  int value = 0;
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), value);
  if (error != std::errc{} || end != text.data() + text.size() || value < least || value > most) {
    misconfigured("[Cluster] the variable {} must be a whole number from {} to {}, got '{}'.", name, least, most, text);
  }
  return value;
}

/// The first machine of a SLURM list: `gpu[07-09,12]-ib,cpu1` gives `gpu07-ib`.
inline std::string first_node(std::string_view nodes) {
  std::string node;
  bool in_brackets = false;
  bool past_first_number = false;
  for (const char letter : nodes) {
    if (letter == '[' || letter == ']') {
      in_brackets = letter == '[';
      past_first_number = false;
    } else if (in_brackets && (letter == ',' || letter == '-')) {
      past_first_number = true;
    } else if (letter == ',') {
      break;
    } else if (!past_first_number) {
      node += letter;
    }
  }
  return node;
}

struct LauncherVariables {
  const char* marker;
  const char* world_size;
  const char* rank;
  const char* local_rank;
  const char* local_size;
};

/// Innermost first, since torchrun and mpirun are often started by SLURM. Only `srun` sets the step's size: a batch
/// script also sees `SLURM_NTASKS`, though it is one process.
inline constexpr std::array launchers{
    LauncherVariables{"WORLD_SIZE", "WORLD_SIZE", "RANK", "LOCAL_RANK", "LOCAL_WORLD_SIZE"},
    LauncherVariables{"OMPI_COMM_WORLD_SIZE", "OMPI_COMM_WORLD_SIZE", "OMPI_COMM_WORLD_RANK",
                      "OMPI_COMM_WORLD_LOCAL_RANK", "OMPI_COMM_WORLD_LOCAL_SIZE"},
    LauncherVariables{"MPI_LOCALNRANKS", "PMI_SIZE", "PMI_RANK", "MPI_LOCALRANKID", "MPI_LOCALNRANKS"},
    LauncherVariables{"SLURM_STEP_NUM_TASKS", "SLURM_STEP_NUM_TASKS", "SLURM_PROCID", "SLURM_LOCALID",
                      "SLURM_STEP_TASKS_PER_NODE"}};

inline std::string master_address(Environment environment, bool one_machine) {
  if (std::string given = environment("MASTER_ADDR"); !given.empty()) return given;
  if (one_machine) return "127.0.0.1";
  if (std::string first = first_node(environment("SLURM_STEP_NODELIST")); !first.empty()) return first;
  misconfigured("[Cluster] the job may span several machines. Set MASTER_ADDR to the address of rank 0 on every rank.");
}

inline int master_port(Environment environment) {
  if (const auto given = number_variable(environment, "MASTER_PORT", 1, 65535)) return *given;
  const auto job = number_variable(environment, "SLURM_JOB_ID", 0);  // jobs that share a machine need different ports
  return job ? 15000 + (*job % 10000) : Cluster{}.master_port;
}

/// `srun -n4 --pty bash` gives task 0 a terminal, and the other shells end at once. The variable of the terminal does
/// not tell by itself: real ranks have it too, under `srun --pty program` or an `srun` that is typed into such a shell.
inline bool is_typed_into_srun(Environment environment) {
  if (environment("SLURM_PTY_PORT").empty() || environment("SLURM_PROCID") != "0") return false;
  const auto task = number_variable(environment, "SLURM_TASK_PID", 1);
  return !task || is_interactive_shell(*task);
}

inline std::optional<Cluster> read_cluster(Environment environment) {
  // Scripts export a size for all processes alike. Only a launcher gives each its rank.
  const auto has_size = [&](const auto& names) { return !environment(names.marker).empty(); };
  const auto has_rank = [&](const auto& names) { return has_size(names) && !environment(names.rank).empty(); };
  const auto* launcher = std::ranges::find_if(launchers, has_rank);
  if (launcher == launchers.end()) launcher = std::ranges::find_if(launchers, has_size);
  if (launcher == launchers.end()) return std::nullopt;

  const auto required = [&](const char* name, int least, int most) {
    if (const auto value = number_variable(environment, name, least, most)) return *value;
    misconfigured("[Cluster] the variable {} is set, so {} must be set too.", launcher->marker, name);
  };
  const bool is_alone = launcher == &launchers.back() && is_typed_into_srun(environment);
  const int world_size = is_alone ? 1 : required(launcher->world_size, 1, std::numeric_limits<int>::max());
  const bool one_machine = world_size == 1 || environment(launcher->local_size) == std::to_string(world_size);
  const int rank = required(launcher->rank, 0, world_size - 1);
  const std::filesystem::path folder = environment(launch_folder_variable);
  return Cluster{.attempt = environment("TORCHELASTIC_RESTART_COUNT"),
                 .launcher_hosts_store = environment("TORCHELASTIC_USE_AGENT_STORE") == "True",
                 .local_rank = number_variable(environment, launcher->local_rank, 0).value_or(one_machine ? rank : 0),
                 .master_addr = master_address(environment, one_machine),
                 .master_port = master_port(environment),
                 .one_machine = one_machine,
                 .rank = rank,
                 .store_file = folder.empty() ? folder : folder / "store",
                 .world_size = world_size};
}

}  // namespace detail

/// Reads what `launch`, `torchrun`, `mpirun` or `srun` told this process. Empty if none of them started it.
inline std::optional<Cluster> detect_cluster() { return detail::read_cluster(detail::environment_variable); }

}  // namespace fulmen
