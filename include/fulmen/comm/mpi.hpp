#pragma once

#include <array>
#include <initializer_list>
#include <limits>
#include <memory>
#include <optional>
#include <string_view>
#include <vector>

#include <ATen/core/Tensor.h>
#include <fmt/format.h>
#include <mpi.h>

#include <fulmen/base/errors.hpp>
#include <fulmen/comm/communicator.hpp>

namespace fulmen::detail {

inline void check_mpi(int code) {
  if (code == MPI_SUCCESS) return;
  std::array<char, MPI_MAX_ERROR_STRING> text{};
  int length = 0;
  MPI_Error_string(code, text.data(), &length);
  throw DistributedError{fmt::format("[Mpi] {}", text.data())};
}

inline bool mpi_is_running() {
  int initialized = 0;
  int finalized = 0;
  MPI_Initialized(&initialized);
  MPI_Finalized(&finalized);
  return initialized != 0 && finalized == 0;
}

/// A private copy of the program's communicator, on which a wait also ends when another rank reports its failure.
class MpiChannel {
 public:
  explicit MpiChannel(MPI_Comm lent) {
    if (!mpi_is_running()) misconfigured("[Mpi] MPI is not running. Call MPI_Init first, and MPI_Finalize last.");
    if (lent == MPI_COMM_NULL) misconfigured("[Mpi] the communicator is MPI_COMM_NULL. Lend one that has this rank.");
    check_mpi(MPI_Comm_dup(lent, &handle));
    MPI_Comm_set_errhandler(handle, MPI_ERRORS_RETURN);
    MPI_Comm_rank(handle, &rank);
    MPI_Comm_size(handle, &size);
    MPI_Comm machine = MPI_COMM_NULL;
    check_mpi(MPI_Comm_split_type(handle, MPI_COMM_TYPE_SHARED, rank, MPI_INFO_NULL, &machine));
    MPI_Comm_rank(machine, &local_rank);
    MPI_Comm_free(&machine);
    check_mpi(MPI_Irecv(reason_.data(), longest_reason, MPI_CHAR, MPI_ANY_SOURCE, 0, handle, &alarm_));
  }
  MpiChannel(const MpiChannel&) = delete;
  MpiChannel& operator=(const MpiChannel&) = delete;
  ~MpiChannel() {
    if (!mpi_is_running()) return;
    if (alarm_ != MPI_REQUEST_NULL) {
      MPI_Cancel(&alarm_);
      MPI_Wait(&alarm_, MPI_STATUS_IGNORE);
    }
    if (!failure_) MPI_Comm_free(&handle);
  }

  /// Calls `begin(request)`, which starts a collective on `buffers`, and waits for it.
  template <class Begin>
  void run(std::initializer_list<at::Tensor> buffers, Begin begin) {
    if (failure_) throw DistributedError{*failure_};
    std::array<MPI_Request, 2> either{MPI_REQUEST_NULL, alarm_};
    check_mpi(begin(either.data()));
    int index = 0;
    MPI_Status status;
    check_mpi(MPI_Waitany(2, either.data(), &index, &status));
    if (index == 0) return;
    alarm_ = MPI_REQUEST_NULL;
    // MPI cannot cancel a collective and may yet write to its buffers, so they stay until the process ends.
    static std::vector<at::Tensor> orphans;
    orphans.insert(orphans.end(), buffers);
    throw DistributedError{fail(status.MPI_SOURCE, reason_.data())};
  }

  void abandon(std::string_view reason) {
    if (failure_) return;
    std::array<char, longest_reason + 1> text{};
    reason.copy(text.data(), longest_reason);
    for (int other = 0; other < size; ++other) {  // short enough to be sent without waiting for the receiver
      if (other != rank) MPI_Send(text.data(), longest_reason, MPI_CHAR, other, 0, handle);
    }
    fail(rank, text.data());
  }

  MPI_Comm handle = MPI_COMM_NULL;
  int rank = 0;
  int size = 1;
  int local_rank = 0;

 private:
  static constexpr int longest_reason = 200;

  const DistributedError& fail(int culprit, const char* reason) {
    return failure_.emplace(fmt::format("[Mpi] rank {} failed: {}", culprit, reason), culprit);
  }

  std::array<char, longest_reason + 1> reason_{};
  MPI_Request alarm_ = MPI_REQUEST_NULL;
  std::optional<DistributedError> failure_;
};

}  // namespace fulmen::detail

namespace fulmen {

/// A communicator on an MPI communicator that your program lends. The program initializes and finalizes MPI, and its
/// own messages never meet fulmen's. Constructing it is a collective call. Tensors on a GPU pass through host memory.
class Mpi {
 public:
  explicit Mpi(MPI_Comm lent) : channel_{std::make_shared<detail::MpiChannel>(lent)} {}

  /// The index of this process among all.
  [[nodiscard]] int rank() const noexcept { return channel_->rank; }
  /// The number of processes.
  [[nodiscard]] int size() const noexcept { return channel_->size; }
  /// The index of this process on its machine.
  [[nodiscard]] int local_rank() const noexcept { return channel_->local_rank; }

  /// Combines the ranks' tensors, in place.
  void all_reduce(const at::Tensor& tensor, ReduceOp op) {
    const at::Tensor host = staged(tensor);
    MPI_Op combine = MPI_SUM;
    if (op != ReduceOp::sum) combine = op == ReduceOp::min ? MPI_MIN : MPI_MAX;
    channel_->run({host}, [&](MPI_Request* request) {
      return MPI_Iallreduce(MPI_IN_PLACE, host.data_ptr(), count(host), type(host), combine, channel_->handle, request);
    });
    tensor.copy_(host);
  }

  /// Overwrites the tensor with that of `source_rank`.
  void broadcast(const at::Tensor& tensor, int source_rank) {
    const at::Tensor host = staged(tensor);
    channel_->run({host}, [&](MPI_Request* request) {
      return MPI_Ibcast(host.data_ptr(), count(host), type(host), source_rank, channel_->handle, request);
    });
    tensor.copy_(host);
  }

  /// The ranks' tensors, stacked along a new first dimension.
  [[nodiscard]] at::Tensor all_gather(const at::Tensor& tensor) {
    const at::Tensor host = staged(tensor);
    auto shape = host.sizes().vec();
    shape.insert(shape.begin(), size());
    const at::Tensor all = host.new_empty(shape);
    channel_->run({host, all}, [&](MPI_Request* request) {
      return MPI_Iallgather(host.data_ptr(), count(host), type(host), all.data_ptr(), count(host), type(host),
                            channel_->handle, request);
    });
    return all.to(tensor.device());
  }

  /// Waits for all ranks.
  void barrier() {
    channel_->run({}, [&](MPI_Request* request) { return MPI_Ibarrier(channel_->handle, request); });
  }

  /// Leaves the job, and tells the other ranks why.
  void abandon(std::string_view reason) noexcept { channel_->abandon(reason); }

 private:
  static at::Tensor staged(const at::Tensor& tensor) { return tensor.cpu().contiguous(); }

  static int count(const at::Tensor& tensor) {
    if (tensor.numel() > std::numeric_limits<int>::max()) {
      detail::misconfigured("[Mpi] a message holds at most 2^31 - 1 elements, got {}.", tensor.numel());
    }
    return static_cast<int>(tensor.numel());
  }

  static MPI_Datatype type(const at::Tensor& tensor) {
    if (tensor.scalar_type() == at::kFloat) return MPI_FLOAT;
    if (tensor.scalar_type() == at::kDouble) return MPI_DOUBLE;
    if (tensor.scalar_type() == at::kLong) return MPI_INT64_T;
    if (tensor.scalar_type() == at::kByte) return MPI_UINT8_T;
    detail::misconfigured("[Mpi] tensors must be float32, float64, int64 or uint8, got {}.",
                          c10::toString(tensor.scalar_type()));
  }

  std::shared_ptr<detail::MpiChannel> channel_;
};

}  // namespace fulmen
