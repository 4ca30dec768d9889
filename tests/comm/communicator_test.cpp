#include "support/pch.hpp"
// The precompiled header comes first.

#include <chrono>
#include <csignal>
#include <cstring>
#include <set>
#include <thread>

#include <netinet/in.h>

#include <fulmen/base/os/socket.hpp>
#include <fulmen/comm/collectives.hpp>
#include <fulmen/comm/gloo.hpp>
#include <fulmen/comm/gloo_group.hpp>
#include <fulmen/comm/job_store.hpp>
#include <fulmen/comm/message.hpp>
#include <fulmen/comm/rendezvous.hpp>
#include <fulmen/policies/distributed/gradient_reducer.hpp>

#include "support/files.hpp"
#include "support/ranks.hpp"

namespace communicator_test {

namespace {

using namespace fulmen;
using namespace std::chrono_literals;
using Catch::Matchers::ContainsSubstring;

static_assert(Communicator<Gloo> && Communicator<C10dBackend> && !Communicator<Cluster>);

State any_state(std::mt19937& random, int depth = 0) {
  constexpr std::array types{at::kFloat, at::kDouble, at::kBFloat16, at::kShort, at::kBool, at::kComplexFloat};
  State::List list;
  State::Dict dict;
  switch (random() % (depth < 3 ? 8 : 6)) {
    case 0:
      return {};
    case 1:
      return random() % 2 == 0;
    case 2:
      return -static_cast<std::int64_t>(random());
    case 3:
      return static_cast<double>(random()) / 7;
    case 4:
      return std::string(random() % 40, static_cast<char>(random()));
    case 5:
      return torch::arange(12)
          .view({3, 4})
          .narrow(1, 0, static_cast<std::int64_t>(random() % 5))
          .t()
          .to(types.at(random() % types.size()));
    case 6:
      for (auto left = random() % 4; left > 0; --left) list.push_back(any_state(random, depth + 1));
      return list;
    default:
      for (auto left = random() % 4; left > 0; --left)
        dict.emplace_back(std::to_string(left), any_state(random, depth + 1));
      return dict;
  }
}

bool same(const State& left, const State& right) {
  return left.visit([&]<class T>(const T& value) {
    if (!right.is<T>()) return false;
    if constexpr (std::same_as<T, at::Tensor>) {
      return value.dtype() == right.as<T>().dtype() && value.equal(right.as<T>());
    } else if constexpr (std::same_as<T, State::List>) {
      return std::ranges::equal(value, right.list(), same);
    } else if constexpr (std::same_as<T, State::Dict>) {
      return std::ranges::equal(value, right.dict(), [](const auto& a, const auto& b) {
        return a.first == b.first && same(a.second, b.second);
      });
    } else {
      return value == right.as<T>();
    }
  });
}

/// A loopback port that only a server can take. It stays bound, so that the system gives it to no other socket.
int free_port() {
  const int holder = socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0);
  const int yes = 1;
  sockaddr_in address{};
  address.sin_family = AF_INET;
  address.sin_addr.s_addr = htonl(INADDR_LOOPBACK);
  socklen_t size = sizeof address;
  REQUIRE(setsockopt(holder, SOL_SOCKET, SO_REUSEADDR, &yes, sizeof yes) == 0);
  REQUIRE(bind(holder, reinterpret_cast<sockaddr*>(&address), size) == 0);
  getsockname(holder, reinterpret_cast<sockaddr*>(&address), &size);
  return ntohs(address.sin_port);
}

/// Meets at the job's port, if it has one, as under mpirun or srun.
GlooOptions job_options() {
  Cluster cluster = detect_cluster().value();
  if (!fulmen::detail::environment_variable("TEST_OVER_TCP").empty()) cluster.store_file.clear();
  return {.cluster = cluster};
}

std::map<std::string, std::string> over_tcp() {
  return {{"TEST_OVER_TCP", "1"}, {"MASTER_PORT", std::to_string(free_port())}};
}

/// As `support::passed_on`, with the store in rank 0.
bool passed_over_tcp(int ranks) {
  if (support::is_rank()) return false;
  support::Job{}.pass(ranks, "", over_tcp());
  return true;
}

/// The addresses at which this process listens.
std::vector<std::string> listening_addresses() {
  std::vector<std::string> addresses;
  for (const auto& entry : std::filesystem::directory_iterator{"/proc/self/fd"}) {
    const int descriptor = std::stoi(entry.path().filename());
    int listens = 0;
    socklen_t size = sizeof listens;
    if (getsockopt(descriptor, SOL_SOCKET, SO_ACCEPTCONN, &listens, &size) != 0 || listens == 0) continue;
    sockaddr_storage storage{};
    size = sizeof storage;
    auto* const address = reinterpret_cast<sockaddr*>(&storage);
    getsockname(descriptor, address, &size);
    std::array<char, NI_MAXHOST> text{};
    getnameinfo(address, size, text.data(), text.size(), nullptr, 0, NI_NUMERICHOST);
    addresses.emplace_back(text.data());
  }
  return addresses;
}

/// Options whose constructor is that of a LibTorch which has put `inserted` before the devices, or `appended` behind.
template <int inserted, int appended>
struct ChangedOptions {
  explicit ChangedOptions(std::chrono::milliseconds given) : timeout{given}, threads{inserted > 0 ? 0 : 2} {
    auto* volatile behind = reinterpret_cast<char*>(this);
    std::memset(behind + sizeof(*this), 0, appended);
  }
  std::chrono::milliseconds timeout;
  std::vector<int> devices;
  int threads;
};

/// Counts the sums that have been started.
struct CountingGloo : Gloo {
  void start_sum(const at::Tensor& tensor) {
    ++started;
    Gloo::start_sum(tensor);
  }
  int started = 0;
};

}  // namespace

TEST_CASE("any state survives the journey as a message, and a damaged one is refused", "[distributed]") {
  std::mt19937 random{7};
  for (int round = 0; round < 300; ++round) {
    const State state = any_state(random);
    std::string bytes = fulmen::detail::to_message(state);
    CHECK(same(fulmen::detail::from_message(bytes), state));
    CHECK_THROWS_AS(fulmen::detail::from_message(bytes.substr(0, random() % bytes.size())), DistributedError);
  }
  State deep;
  for (int level = 0; level < 101; ++level) deep = State::List(1, deep);
  CHECK_THROWS_AS(fulmen::detail::from_message(fulmen::detail::to_message(deep)), DistributedError);
}

TEST_CASE("Gloo's collectives carry any value, on loopback only", "[distributed]") {
  if (!support::is_rank()) {
    support::Job{}.pass(2);
    support::Job{}.pass(3, "", over_tcp());
    return;
  }
  Gloo{job_options()}.barrier();  // a second group must not find the first one's keys
  Gloo gloo{job_options()};
  const int rank = gloo.rank();
  const int size = gloo.size();
  const auto addresses = listening_addresses();
  CHECK(std::set(addresses.begin(), addresses.end()) == std::set<std::string>{"127.0.0.1"});

  const at::Tensor grid = torch::arange(6.).view({2, 3}) + rank;
  gloo.all_reduce(grid.select(1, 1), ReduceOp::max);
  CHECK(grid.select(1, 1).equal(torch::tensor({0.F, 3.F}) + size));
  CHECK(grid.select(1, 2).equal(torch::tensor({2.F, 5.F}) + rank));
  CHECK(fulmen::detail::all_reduced(gloo, torch::tensor(30000, at::kShort), ReduceOp::sum).item<int>() == 30000 * size);
  CHECK(fulmen::detail::all_reduced(gloo, torch::tensor(rank + 4.), ReduceOp::min).item<double>() == 4);
  CHECK(gloo.all_gather(torch::tensor(rank)).equal(torch::arange(size)));

  const auto of_rank = [](int owner) {
    return State{{"name", std::string(3000UL * owner, 'x')}, {"eye", torch::eye(owner)}};
  };
  const std::vector<State> states = fulmen::detail::all_gather_states(gloo, of_rank(rank));
  for (int other = 0; other < size; ++other) {
    CHECK(same(states.at(other), of_rank(other)));
    CHECK(same(fulmen::detail::broadcast_state(gloo, of_rank(rank), other), of_rank(other)));
  }
  CHECK_THROWS_WITH(fulmen::detail::broadcast_state(gloo, 1, size), ContainsSubstring("source_rank must be from 0"));
}

TEST_CASE("the store listens on the one interface that the master's name leads to", "[distributed]") {
  if (passed_over_tcp(2)) return;
  Cluster cluster = job_options().cluster.value();
  cluster.master_addr = "0x7f000002";  // no loopback address by its spelling, and 127.0.0.2 to the resolver
  Gloo gloo{{.cluster = cluster}};
  const auto addresses = listening_addresses();
  const auto expected =
      gloo.rank() == 0 ? std::set<std::string>{"127.0.0.1", "127.0.0.2"} : std::set<std::string>{"127.0.0.1"};
  CHECK(std::set(addresses.begin(), addresses.end()) == expected);
  gloo.barrier();
}

TEST_CASE("a rank to which the master's name means loopback learns the address from the others", "[distributed]") {
  if (support::passed_on({2})) return;
  Cluster cluster = detect_cluster().value();
  cluster.one_machine = false;
  cluster.master_addr = cluster.rank == 0 ? "0x7f000101" : "127.0.0.3";
  const fulmen::detail::Rendezvous rendezvous{cluster, 1min};
  CHECK(rendezvous.cluster().master_addr == "127.0.0.3");
}

TEST_CASE("Gloo refuses to run without a job", "[distributed]") {
  CHECK_THROWS_WITH(Gloo{}, ContainsSubstring("no launcher started this process"));
  CHECK_THROWS_WITH(Gloo({.timeout = 0s}), ContainsSubstring("must be positive"));
  CHECK_THROWS_WITH(Gloo({.cluster = Cluster{.rank = 1}}), ContainsSubstring("got 1 of 1"));
}

TEST_CASE("a rendezvous that cannot succeed is an error within its timeout", "[distributed]") {
  if (support::passed_on({1})) return;
  const auto meet = [](int rank, int port) {
    const auto timeout = rank == 0 ? 3000ms : 200ms;  // rank 0 must reach its own store within it
    Gloo{{.cluster = Cluster{.master_port = port, .rank = rank, .world_size = 3}, .rendezvous_timeout = timeout}}
        .barrier();
  };
  CHECK_THROWS_WITH(meet(0, free_port()), ContainsSubstring("rank 1, 2 of 3 did not arrive at 127.0.0.1:"));
  CHECK_THROWS_WITH(meet(1, free_port()), ContainsSubstring("rank 1 cannot reach rank 0 at 127.0.0.1:"));
  const int taken = free_port();
  const int listener =
      fulmen::detail::Socket{"127.0.0.1", taken, fulmen::detail::Socket::Type::stream}.release_listening();
  CHECK_THROWS_WITH(meet(0, taken), ContainsSubstring("Address already in use"));
  close(listener);
}

TEST_CASE("every rank that came learns who did not, or that rank 0 has gone", "[distributed]") {
  if (!support::is_rank()) {
    for (const char* scenario : {"rank 2 of 3 did not arrive", "rank 0 has died"}) {
      support::Job{}.pass(2, scenario, over_tcp());
    }
    return;
  }
  GlooOptions options = job_options();
  const Gloo both_are_up{options};
  Cluster cluster = options.cluster.value();
  cluster.world_size = 3;
  if (cluster.rank == 0 && support::scenario() == "rank 0 has died") {
    CHECK_NOTHROW(fulmen::detail::JobStore::of(cluster, 1min).next_group(cluster, 1min)->wait({"arrived/1"}));
    return;
  }
  options.cluster = cluster;
  if (cluster.rank == 0) options.rendezvous_timeout = 3s;
  CHECK_THROWS_MATCHES(Gloo{options}, DistributedError,
                       Catch::Matchers::MessageMatches(ContainsSubstring(support::scenario())));
}

TEST_CASE("of several ranks that do not answer, none is singled out", "[distributed]") {
  if (support::passed_on({3})) return;
  fulmen::detail::Rendezvous rendezvous{detect_cluster().value(), 1min};
  Gloo patient;
  if (patient.rank() != 1) patient.barrier();
  const DistributedError error = rendezvous.find_cause("closed");
  if (patient.rank() == 1) patient.barrier();
  CHECK(std::string{error.what()} == "rank 0, 2 has died or does not answer. (closed)");
  CHECK_FALSE(error.rank());
}

TEST_CASE("a collective waits for its own timeout, and names the rank that stays away", "[distributed]") {
  if (support::passed_on({2})) return;
  Gloo patient;
  Gloo hasty{{.timeout = 1s}};
  if (hasty.rank() == 0) CHECK_THROWS_WITH(hasty.barrier(), ContainsSubstring("rank 1 has died or does not answer"));
  CHECK_NOTHROW(patient.barrier());
}

TEST_CASE("without a launcher's help every rank learns who failed, even if that one held the store", "[distributed]") {
  if (!support::is_rank()) {
    for (const int culprit : {0, 2}) {
      support::Job{}.pass(3, fmt::format("{} fails", culprit), over_tcp());
      support::Job job;
      CHECK(job.run(3, fmt::format("{} dies", culprit), over_tcp()) ==
            fmt::format("[launch] rank {} was killed by signal 9.", culprit));
      for (const int rank : {2 - culprit, 1}) CHECK_THAT(job.log(rank), ContainsSubstring("All tests passed"));
    }
    return;
  }
  Gloo gloo{job_options()};
  const int culprit = std::stoi(support::scenario());
  const bool dies = support::scenario().ends_with("dies");
  gloo.barrier();
  if (gloo.rank() == culprit) {
    std::this_thread::sleep_for(200ms);
    if (dies) std::raise(SIGKILL);
    gloo.abandon("bad luck");
  }
  const std::string expected = fmt::format("rank {} {}", culprit, dies ? "has died" : "failed: bad luck");
  CHECK_THROWS_WITH(gloo.all_reduce(torch::ones(1000), ReduceOp::sum), ContainsSubstring(expected));
  CHECK_THROWS_WITH(gloo.barrier(), ContainsSubstring(expected));
}

TEST_CASE("the rank at fault knows the verdict, though rank 0 and the store have gone", "[distributed]") {
  if (passed_over_tcp(3)) return;
  const Cluster cluster = job_options().cluster.value();
  fulmen::detail::Rendezvous rendezvous{cluster, 1min};
  const Gloo all_have_met{job_options()};
  if (cluster.rank == 2) {
    rendezvous.report_failure("bad luck");
    CHECK_THROWS(rendezvous.store()->wait({"a key that never comes"}));
  }
  CHECK(std::string{rendezvous.find_cause("closed").what()} == "rank 2 failed: bad luck");
}

TEST_CASE("rank 0 keeps the store for a slow rank, also when none is at fault", "[distributed]") {
  if (passed_over_tcp(2)) return;
  const Cluster cluster = job_options().cluster.value();
  fulmen::detail::Rendezvous rendezvous{cluster, 1min};
  if (cluster.rank == 1) {
    rendezvous.store()->set("alive/1", "1");
    std::this_thread::sleep_for(200ms);
    rendezvous.store()->set("awake", "1");
  }
  CHECK(std::string{rendezvous.find_cause("odd").what()} == "a collective failed: odd");
  if (cluster.rank == 0) CHECK(rendezvous.store()->check({"awake"}));
}

TEST_CASE("gradient buckets leave during backward and sum whatever each rank has", "[distributed]") {
  if (support::passed_on({2})) return;
  CountingGloo gloo;
  const double mine = gloo.rank() + 1;
  const auto parameter = [](at::ScalarType type) { return torch::ones({4, 4}, type).requires_grad_(); };
  const at::Tensor unused = parameter(at::kFloat);
  const at::Tensor only_on_rank_1 = parameter(at::kBFloat16);
  const at::Tensor complex = parameter(at::kComplexFloat);
  const at::Tensor sparse = parameter(at::kFloat);
  const at::Tensor first = parameter(at::kDouble);
  const at::Tensor last = parameter(at::kFloat);
  const std::vector parameters{unused, only_on_rank_1, complex, sparse, first, last};
  fulmen::detail::GradientReducer reducer{gloo, parameters, /*bucket_bytes=*/64};

  for (const bool edits : {false, true, false}) {
    for (const at::Tensor& each : parameters) each.mutable_grad().reset();
    const at::Tensor hidden = first * 1;
    int started_midway = 0;
    hidden.register_hook([&](const at::Tensor&) { started_midway = gloo.started; });
    at::Tensor loss = (hidden * last).sum() + torch::real(complex).sum() +
                      torch::embedding(sparse, torch::arange(4), -1, false, /*sparse=*/true).sum();
    if (gloo.rank() == 1) loss = loss + only_on_rank_1.sum();
    const bool first_round = gloo.started == 0;
    reducer.overlap(mine, [&] { (loss * mine).backward(); });
    if (first_round) CHECK(started_midway == 1);
    if (edits && gloo.rank() == 0) last.mutable_grad().zero_();

    CHECK(reducer.sum(mine, mine) == 3);
    reducer.deliver(0.5);
    CHECK_FALSE(unused.grad().defined());
    CHECK(only_on_rank_1.grad().eq(2 * 2 * 0.5).all().item<bool>());
    for (const at::Tensor& each : {complex, sparse, first}) CHECK(each.grad().eq((1 + 4) * 0.5).all().item<bool>());
    CHECK(last.grad().eq(edits ? 2 : 2.5).all().item<bool>());
  }
}

TEST_CASE("a LibTorch that lays Gloo's classes out otherwise is refused", "[distributed]") {
  using fulmen::detail::check_gloo_options;
  CHECK_NOTHROW(check_gloo_options<c10d::ProcessGroupGloo::Options>());
  CHECK_NOTHROW(check_gloo_options<ChangedOptions<0, 0>>());
  CHECK_THROWS_WITH((check_gloo_options<ChangedOptions<8, 0>>()), ContainsSubstring("otherwise than fulmen expects"));
  CHECK_THROWS_WITH((check_gloo_options<ChangedOptions<0, 8>>()), ContainsSubstring("otherwise than fulmen expects"));
}

TEST_CASE("a job under two torchrun agents recovers when a rank dies, though their counts of restarts differ",
          "[distributed]") {
  using fulmen::detail::environment_variable;
  if (!support::is_rank()) {
    // Each of the job's two processes is an agent, which starts this test as its one rank.
    support::Job job;
    job.launcher = {"env",
                    "-u",
                    "FULMEN_LAUNCH_FOLDER",
                    FULMEN_PYTHON,
                    "-m",
                    "torch.distributed.run",
                    "--no-python",
                    "--nnodes=2",
                    "--nproc-per-node=1",
                    "--max-restarts=2",
                    "--rdzv-backend=c10d",
                    "--rdzv-id=job",
                    fmt::format("--rdzv-endpoint=127.0.0.1:{}", free_port()),
                    "--local-addr=127.0.0.1"};
    job.pass(2);
    CHECK(support::read_bytes(job.folder() / "restarts") == "[0, 1]");
    return;
  }
  const std::filesystem::path sign = support::job_folder() / "a rank has died";
  const bool is_first_attempt = !exists(sign);
  Gloo gloo{{.rendezvous_timeout = 30s}};
  if (is_first_attempt) {
    if (gloo.rank() == 0) std::this_thread::sleep_for(1min);  // in a long step, until its agent ends it
    std::ofstream{sign}.flush();
    std::raise(SIGKILL);
  }
  CHECK(detect_cluster()->launcher_hosts_store);
  const auto restarts = gloo.all_gather(torch::tensor(std::stol(environment_variable("TORCHELASTIC_RESTART_COUNT"))));
  if (gloo.rank() == 0)
    std::ofstream{support::job_folder() / "restarts"}
        << fmt::format("[{}, {}]", restarts.min().item<int>(), restarts.max().item<int>());
  Gloo{}.barrier();
}

}  // namespace communicator_test
