#include "support/pch.hpp"
// The precompiled header comes first.

#ifndef FULMEN_MPIRUN

TEST_CASE("Ddp runs on a lent MPI communicator", "[distributed]") { SKIP("The build found no Open MPI."); }

#else

#include <fulmen/fulmen.hpp>
#include <fulmen/mpi.hpp>
#include <fulmen/policies/distributed/ddp.hpp>

#include "support/ranks.hpp"

namespace mpi_test {

namespace {

using namespace fulmen;
using Catch::Matchers::ContainsSubstring;

static_assert(Communicator<Mpi>);

/// The gradient of its weight is the mean of the batch.
struct Slope : Module {
  torch::Tensor training_step(const torch::Tensor& x) {
    if (x.lt(0).any().item<bool>()) throw std::runtime_error{"a negative row"};
    log("x", x.mean(), {.on_epoch = true, .on_step = false});
    return (x * weight).mean();
  }
  auto configure_optimizers() { return optim::SGD{parameters(), {.lr = 1}}; }

  torch::Tensor weight = register_parameter("weight", torch::zeros({}));
};

void train_on_pair(MPI_Comm communicator, int world_rank) {
  int message = -1;
  MPI_Request hosts_own = MPI_REQUEST_NULL;
  MPI_Irecv(&message, 1, MPI_INT, MPI_ANY_SOURCE, MPI_ANY_TAG, communicator, &hosts_own);

  // [mpi]
  Trainer<Cpu, Ddp<Mpi>> trainer{{.max_epochs = 1}, Cpu{}, Ddp{Mpi{communicator}}};
  // [/mpi]
  const int rank = trainer.accelerator().global_rank();
  CHECK(std::tuple{rank, trainer.accelerator().local_rank()} == std::tuple{world_rank - 1, world_rank - 1});
  CHECK(trainer.accelerator().reduce(torch::tensor(rank + 5), Reduction::min).item<int>() == 5);
  trainer.accelerator().barrier();

  Slope model;
  model.weight.detach().fill_(100 * world_rank);
  CHECK(trainer.fit(model, TensorLoader{torch::arange(8.), {.batch_size = 2}}).metrics.at("x") == 3.5);
  CHECK(model.weight.item<double>() == 100 - 1.5 - 5.5);

  CHECK_THROWS_WITH(trainer.fit(model, TensorLoader{torch::tensor({1.F, -1.F})}),
                    rank == 1 ? "a negative row" : "[Mpi] rank 1 failed: a negative row");

  MPI_Send(&rank, 1, MPI_INT, 1 - rank, 0, communicator);
  MPI_Wait(&hosts_own, MPI_STATUS_IGNORE);
  CHECK(message == 1 - rank);
}

}  // namespace

TEST_CASE("Ddp runs on a lent MPI communicator", "[distributed]") {
  if (!support::is_rank()) {
    CHECK_THROWS_WITH(Mpi{MPI_COMM_WORLD}, ContainsSubstring("Call MPI_Init first"));
    support::Job job;
    // mpirun listens on every interface and cannot be told otherwise, so it gets a network with nothing but loopback.
    job.launcher = {"unshare", "--map-root-user", "--net", "sh", "-c", "ip link set lo up"};
    if (!job.run(1).empty()) SKIP("This user cannot make a network namespace: " << job.log(0));
    job.launcher.back() += R"( && exec "$0" "$@")";
    job.launcher.insert(job.launcher.end(), {FULMEN_MPIRUN, "--allow-run-as-root", "--oversubscribe", "-n", "3"});
    // Open MPI's patcher overwrites the sanitizers' mmap, and its plugins leak, under no name to suppress.
    // PMIx's shared store wants an address that TSan has taken.
    job.pass(1, "",
             {{"OMPI_MCA_btl", "self,sm"},
              {"OMPI_MCA_pml", "ob1"},
              {"OMPI_MCA_memory", "^patcher"},
              {"LSAN_OPTIONS", "detect_leaks=0"},
              {"PMIX_MCA_gds", "hash"}});
    return;
  }
  MPI_Init(nullptr, nullptr);
  int rank = 0;
  MPI_Comm_rank(MPI_COMM_WORLD, &rank);
  MPI_Comm pair = MPI_COMM_NULL;
  MPI_Comm_split(MPI_COMM_WORLD, rank == 0 ? MPI_UNDEFINED : 0, rank, &pair);
  if (rank == 0) {
    CHECK_THROWS_WITH(Mpi{pair}, ContainsSubstring("MPI_COMM_NULL"));
  } else {
    train_on_pair(pair, rank);
  }
  MPI_Finalize();
}

}  // namespace mpi_test

#endif
