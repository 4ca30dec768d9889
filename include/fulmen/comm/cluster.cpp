#include <algorithm>
#include <array>
#include <charconv>
#include <limits>
#include <system_error>

#include <fulmen/base/errors.hpp>
#include <fulmen/base/os/environment.hpp>
#include <fulmen/base/os/terminal.hpp>
#include <fulmen/comm/cluster.hpp>

namespace fulmen::detail {

namespace {

std::optional<int> number_variable(Environment environment, const char* name, int least,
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

struct LauncherVariables {
  const char* marker;
  const char* world_size;
  const char* rank;
  const char* local_rank;
  const char* local_size;
};

/// Innermost first, since torchrun and mpirun are often started by SLURM. Only `srun` sets the step's size: a batch
/// script also sees `SLURM_NTASKS`, though it is one process.
constexpr std::array launchers{
    LauncherVariables{"WORLD_SIZE", "WORLD_SIZE", "RANK", "LOCAL_RANK", "LOCAL_WORLD_SIZE"},
    LauncherVariables{"OMPI_COMM_WORLD_SIZE", "OMPI_COMM_WORLD_SIZE", "OMPI_COMM_WORLD_RANK",
                      "OMPI_COMM_WORLD_LOCAL_RANK", "OMPI_COMM_WORLD_LOCAL_SIZE"},
    LauncherVariables{"MPI_LOCALNRANKS", "PMI_SIZE", "PMI_RANK", "MPI_LOCALRANKID", "MPI_LOCALNRANKS"},
    LauncherVariables{"SLURM_STEP_NUM_TASKS", "SLURM_STEP_NUM_TASKS", "SLURM_PROCID", "SLURM_LOCALID",
                      "SLURM_STEP_TASKS_PER_NODE"}};

std::string master_address(Environment environment, bool one_machine) {
  if (std::string given = environment("MASTER_ADDR"); !given.empty()) return given;
  if (one_machine) return "127.0.0.1";
  if (std::string first = first_node(environment("SLURM_STEP_NODELIST")); !first.empty()) return first;
  misconfigured("[Cluster] the job may span several machines. Set MASTER_ADDR to the address of rank 0 on every rank.");
}

int master_port(Environment environment) {
  if (const auto given = number_variable(environment, "MASTER_PORT", 1, 65535)) return *given;
  const auto job = number_variable(environment, "SLURM_JOB_ID", 0);  // jobs that share a machine need different ports
  return job ? 15000 + (*job % 10000) : Cluster{}.master_port;
}

/// `srun -n4 --pty bash` gives task 0 a terminal, and the other shells end at once. The variable of the terminal does
/// not tell by itself: real ranks have it too, under `srun --pty program` or an `srun` that is typed into such a shell.
bool is_typed_into_srun(Environment environment) {
  if (environment("SLURM_PTY_PORT").empty() || environment("SLURM_PROCID") != "0") return false;
  const auto task = number_variable(environment, "SLURM_TASK_PID", 1);
  return !task || is_interactive_shell(*task);
}

}  // namespace

std::string first_node(std::string_view nodes) {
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

std::optional<Cluster> read_cluster(Environment environment) {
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

}  // namespace fulmen::detail

namespace fulmen {

std::optional<Cluster> detect_cluster() { return detail::read_cluster(detail::environment_variable); }

}  // namespace fulmen
