#include "support/pch.hpp"

#include <chrono>
#include <csignal>
#include <fstream>
#include <map>
#include <random>
#include <stdexcept>
#include <string>
#include <thread>

#include <catch2/catch_test_macros.hpp>
#include <catch2/matchers/catch_matchers_string.hpp>

#include <fulmen/comm/cluster.hpp>
#include <fulmen/comm/launch.hpp>
#include <fulmen/comm/master_address.hpp>

#include "support/files.hpp"
#include "support/ranks.hpp"

namespace launch_test {

namespace {

using namespace fulmen;
using namespace std::chrono_literals;
using Catch::Matchers::ContainsSubstring;
using Variables = std::map<std::string, std::string>;

std::optional<Cluster> cluster_of(const Variables& given) {
  static Variables variables;
  variables = given;
  return fulmen::detail::read_cluster([](const char* name) { return variables[name]; });
}

Variables operator+(Variables first, Variables second) {
  first.merge(second);
  return first;
}

const Variables srun{{"SLURM_STEP_NUM_TASKS", "8"},
                     {"SLURM_PROCID", "5"},
                     {"SLURM_LOCALID", "1"},
                     {"SLURM_JOB_ID", "1234567"},
                     {"SLURM_STEP_TASKS_PER_NODE", "4(x2)"},
                     {"SLURM_STEP_NODELIST", "gpu[07-08]"}};

bool is_alive(const std::filesystem::path& pid_file) { return kill(std::stoi(support::read_bytes(pid_file)), 0) == 0; }

}  // namespace

TEST_CASE("each launcher's variables give the cluster", "[distributed]") {
  SECTION("srun") {
    const Cluster cluster = cluster_of(srun).value();
    CHECK(std::tuple{cluster.rank, cluster.local_rank, cluster.world_size} == std::tuple{5, 1, 8});
    CHECK(cluster.master_addr == "gpu07");
    CHECK(cluster.master_port == 19567);
  }
  SECTION("torchrun inside srun") {
    const Cluster cluster = cluster_of(srun + Variables{{"WORLD_SIZE", "16"},
                                                        {"RANK", "11"},
                                                        {"LOCAL_RANK", "3"},
                                                        {"MASTER_ADDR", "head"},
                                                        {"MASTER_PORT", "4000"},
                                                        {"TORCHELASTIC_RESTART_COUNT", "2"},
                                                        {"TORCHELASTIC_USE_AGENT_STORE", "True"}})
                                .value();
    CHECK(std::tuple{cluster.rank, cluster.local_rank, cluster.world_size} == std::tuple{11, 3, 16});
    CHECK(std::tuple{cluster.master_addr, cluster.master_port, cluster.attempt} == std::tuple{"head", 4000, "2"});
    CHECK(cluster.launcher_hosts_store);
  }
  SECTION("Open MPI needs an address only across machines") {
    const Variables job{{"OMPI_COMM_WORLD_SIZE", "2"}, {"OMPI_COMM_WORLD_RANK", "1"}};
    CHECK(cluster_of(job + Variables{{"OMPI_COMM_WORLD_LOCAL_SIZE", "2"}})->master_addr == "127.0.0.1");
    CHECK_THROWS_WITH(cluster_of(job + Variables{{"OMPI_COMM_WORLD_LOCAL_SIZE", "1"}}),
                      ContainsSubstring("Set MASTER_ADDR"));
  }
  SECTION("MPICH") {
    const Cluster cluster = cluster_of({{"PMI_SIZE", "3"}, {"PMI_RANK", "2"}, {"MPI_LOCALNRANKS", "3"}}).value();
    CHECK(std::tuple{cluster.rank, cluster.local_rank, cluster.world_size} == std::tuple{2, 2, 3});
  }
  SECTION("a size that a script has exported leaves the ranks to the launcher") {
    const Variables exported{{"WORLD_SIZE", "8"}, {"MASTER_ADDR", "head"}};
    const Cluster cluster = cluster_of(srun + exported).value();
    CHECK(std::tuple{cluster.rank, cluster.local_rank, cluster.world_size} == std::tuple{5, 1, 8});
    CHECK(cluster_of(exported + Variables{{"OMPI_COMM_WORLD_SIZE", "8"}, {"OMPI_COMM_WORLD_RANK", "3"}})->rank == 3);
  }
  SECTION("a batch script without srun is no job") {
    CHECK_FALSE(cluster_of({{"SLURM_NTASKS", "4"}, {"SLURM_PROCID", "0"}}));
  }
}

TEST_CASE("a command that is typed into a shell of srun is one process, and a task is a rank", "[distributed]") {
  if (support::is_rank()) {
    CHECK(detect_cluster().value().world_size == std::stoi(support::scenario()));
    return;
  }
  // As SLURM 22.05 starts them: with --pty task 0 leads a session, and an srun that is typed there passes the port on.
  const auto check_size = [](const char* size, const std::string& task, const std::string& script, const char* rank) {
    CAPTURE(task, script, rank);
    support::Job job;
    job.launcher = {"env", "-u", "RANK", task, "bash", "-c", "export SLURM_TASK_PID=$$; " + script + "; exit $?", "-"};
    job.pass(1, size, Variables{{"SLURM_PROCID", rank}, {"SLURM_PTY_PORT", "41029"}} + srun);
  };
  const std::string typed = "set -m; \"$@\"";  // job control, which an interactive shell has
  check_size("1", "setsid", typed, "0");       // srun -n8 --pty bash
  check_size("8", "setsid", "\"$@\"", "0");    // srun -n8 --pty script
  check_size("8", "env", typed, "0");          // srun -n8 script, typed into such a shell
  check_size("8", "setsid", typed, "5");
}

TEST_CASE("the guide's SLURM script gives each task its cores, and hides no GPU from it", "[distributed]") {
  const std::string guide = support::read_bytes("docs/distributed.md");
  const std::size_t start = guide.find("#!/bin/bash\n#SBATCH");
  const std::string script = guide.substr(start, guide.find("```", start) - start);
  const support::TempDir logs;
  launch_command({"bash", "-c", "srun() { echo $OMP_NUM_THREADS $@; }\n" + script},
                 {.environment = {{"SLURM_CPUS_PER_TASK", "7"}}, .log_dir = logs.path(), .processes = 1});
  CHECK_THAT(support::read_bytes(logs / "rank0.log"), ContainsSubstring("7 --cpus-per-task=7 "));
  CHECK_THAT(script, !ContainsSubstring("--gpus-per-task"));
}

TEST_CASE("bad launcher variables are named", "[distributed]") {
  CHECK_THROWS_WITH(cluster_of({{"WORLD_SIZE", "2"}}), ContainsSubstring("RANK must be set too"));
  CHECK_THROWS_WITH(cluster_of({{"WORLD_SIZE", "2"}, {"RANK", "2"}}), ContainsSubstring("from 0 to 1, got '2'"));
  CHECK_THROWS_WITH(cluster_of({{"WORLD_SIZE", "2x\x1b"}}), ContainsSubstring("got '2x\\x1b'"));
  CHECK_THROWS_WITH(cluster_of(srun + Variables{{"MASTER_PORT", "70000"}}), ContainsSubstring("MASTER_PORT must be"));
}

TEST_CASE("the first node of any SLURM list is found", "[distributed]") {
  std::mt19937 random{5};
  for (int round = 0; round < 500; ++round) {
    std::string list;
    std::string first;
    for (auto parts = 1 + (random() % 3); parts > 0; --parts) {
      const std::string name = random() % 2 == 0 ? "gpu-" : "r";
      const std::string number = fmt::format("{:03}", random() % 200);
      const std::array forms{number, fmt::format("[{}-300]", number), fmt::format("[{},250-260,270]", number)};
      list += name + forms.at(random() % forms.size());
      first += name + number;
    }
    CHECK(fulmen::detail::first_node(random() % 2 == 0 ? list : list + ",other[1-2]") == first);
  }
}

TEST_CASE("the launcher tells each process its place", "[distributed]") {
  const support::TempDir logs;
  launch_command({"sh", "-c", "echo $RANK $LOCAL_RANK $WORLD_SIZE $MASTER_ADDR $WORD"},
                 {.environment = {{"WORD", "é"}}, .log_dir = logs / "new", .processes = 3, .time_limit = 1min});
  for (const int rank : {0, 1, 2}) {
    CHECK(support::read_bytes(logs / fmt::format("new/rank{}.log", rank)) ==
          fmt::format("{0} {0} 3 127.0.0.1 é\n", rank));
  }
}

TEST_CASE("the launcher keeps NCCL on loopback, whatever the machine's profile says", "[distributed]") {
  if (!support::is_rank()) {
    support::Job{}.pass(1, "", {{"NCCL_SOCKET_IFNAME", "ib0"}});
    return;
  }
  CHECK(fulmen::detail::environment_variable("NCCL_SOCKET_IFNAME") == "ib0");
  CHECK_NOTHROW(launch_command({"sh", "-c", "test $NCCL_SOCKET_IFNAME = lo"}));
}

TEST_CASE("rank 0 listens at the master's address, unless only other machines know it", "[distributed]") {
  using fulmen::detail::resolved_master;
  // The resolver takes this for 127.0.1.1, as it does a Debian machine's own name.
  const std::string name = "0x7f000101";
  CHECK(resolved_master({.master_addr = "127.0.0.2", .world_size = 2}) == "127.0.0.2");
  CHECK(resolved_master({.master_addr = "0xc0000207", .world_size = 2}) == "192.0.2.7");
  CHECK(resolved_master({.master_addr = name, .one_machine = true, .world_size = 2}) == "127.0.1.1");
  CHECK_FALSE(fulmen::detail::listen_as_master({.master_addr = name, .world_size = 2}));
}

TEST_CASE("the launcher reports what keeps a job from ending well", "[distributed]") {
  CHECK_THROWS_WITH(launch_command({"true"}, {.processes = 0}), ContainsSubstring("processes must be from 1"));
  CHECK_THROWS_WITH(launch_command({}), ContainsSubstring("the command is empty"));
  CHECK_THROWS_WITH(launch_command({"/no/such/program"}), ContainsSubstring("could not be started"));
  CHECK_THROWS_WITH(launch_command({"sh", "-c", "exit $((RANK * 3))"}), "[launch] rank 1 exited with status 3.");
  CHECK_THROWS_WITH(launch_command({"sleep", "60"}, {.time_limit = 50ms}),
                    ContainsSubstring("rank 0 had not finished"));
}

TEST_CASE("a rank that throws is named with its message, and a stuck one is ended", "[distributed]") {
  if (support::is_rank()) {
    launch({}, [] {
      if (detect_cluster()->rank == 1) throw std::runtime_error{"out of\x1b luck\nframe #0"};
      std::ofstream{support::job_folder() / "pid"} << getpid();
      std::this_thread::sleep_for(1h);
    });
    return;
  }
  support::Job job;
  CHECK(job.run(2) == "[launch] rank 1 failed: out of\\x1b luck");
  CHECK_FALSE(is_alive(job.folder() / "pid"));
}

TEST_CASE("a program launches itself only once", "[distributed]") {
  if (support::passed_on({1})) return;
  int calls = 0;
  launch({}, [&] { ++calls; });
  CHECK_THROWS_WITH(launch({}, [&] { ++calls; }), ContainsSubstring("only once"));
  CHECK(calls == 1);
}

}  // namespace launch_test
