#pragma once

#include <chrono>
#include <cstddef>
#include <exception>
#include <numeric>
#include <optional>
#include <string>
#include <string_view>
#include <thread>
#include <vector>

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <fulmen/comm/job_store.hpp>

namespace fulmen::detail {

/// Where a group's ranks find each other, and later learn which of them broke the group.
class Rendezvous {
 public:
  /// Returns once every rank has arrived.
  Rendezvous(const Cluster& cluster, std::chrono::milliseconds timeout)
      : cluster_{cluster}, job_{&JobStore::of(cluster, timeout)} {
    try {
      store_ = job_->next_group(cluster, timeout);
      claim_rank();
      const std::optional<std::string> master = resolved_master(cluster);
      if (master) store_->set("master", *master);
      finding_ = await_all(timeout);
      // Ranks on the master's machine may have to learn its address from the others.
      if (!master && !finding_ && store_->check({"master"})) cluster_.master_addr = store_->get_to_str("master");
    } catch (const DistributedError&) {
      throw;
    } catch (const std::exception& error) {
      throw without_store(first_line(error.what()));
    }
    if (finding_) throw find_cause("");  // which signs off
  }

  [[nodiscard]] const c10::intrusive_ptr<c10d::Store>& store() const noexcept { return store_; }

  /// The job, with a master's address that means the same to all ranks.
  [[nodiscard]] const Cluster& cluster() const noexcept { return cluster_; }

  /// Records that this rank has failed. The first such record stands. Rank 0 does not wait for the rank at fault, which
  /// therefore learns the verdict here, before the others can know it.
  void report_failure(std::string_view reason) {
    finding_ = judge(cluster_.rank, fmt::format("rank {} failed: {}", cluster_.rank, reason));
  }

  /// Finds out why a collective failed. Call it once this rank's connections are closed, so that the rest notice too.
  DistributedError find_cause(std::string_view symptom) {
    try {
      if (!finding_) finding_ = investigate(symptom);
      sign_off(finding_->rank());
      return *finding_;
    } catch (const std::exception&) {
      return finding_.value_or(without_store(symptom));
    }
  }

 private:
  using Clock = std::chrono::steady_clock;
  static constexpr std::chrono::seconds patience{2};
  static constexpr int nobody = -1;

  void claim_rank() {
    const std::string size = std::to_string(cluster_.world_size);
    if (const std::string agreed = store_->compareSet("size", "", size); agreed != size) {
      throw DistributedError{
          fmt::format("rank {} counts {} ranks, but another counts {}.", cluster_.rank, size, agreed)};
    }
    if (store_->add(fmt::format("claimed/{}", cluster_.rank), 1) > 1) {
      throw DistributedError{fmt::format("two processes at {} claim rank {}. Give each job its own MASTER_PORT.",
                                         meeting_place(cluster_), cluster_.rank)};
    }
  }

  /// The first rank whose time is up decides for all, also for one that arrives afterwards.
  std::optional<DistributedError> await_all(std::chrono::milliseconds timeout) {
    const auto absent = roll_call("arrived", timeout);
    if (absent.empty()) return verdict();
    return judge(absent.front(), absence_message(cluster_, fmt::format("{}", fmt::join(absent, ", ")), timeout));
  }

  /// A rank that is busy for longer than `patience` is taken for dead too.
  DistributedError investigate(std::string_view symptom) {
    const auto absent = roll_call("alive", patience);
    if (absent.empty()) return verdict().value_or(DistributedError{fmt::format("a collective failed: {}", symptom)});
    // Of several, all but one may only be in a long step.
    return judge(absent.size() == 1 ? absent.front() : nobody,
                 fmt::format("rank {} has died or does not answer. ({})", fmt::join(absent, ", "), symptom));
  }

  std::optional<DistributedError> verdict() {
    if (!store_->check({"verdict"})) return std::nullopt;
    return as_error(store_->get_to_str("verdict"));
  }

  /// The verdict that stands: this one, or an earlier one.
  DistributedError judge(int culprit, std::string_view message) {
    return as_error(store_->compareSet("verdict", "", fmt::format("{} {}", culprit, message)));
  }

  static DistributedError as_error(const std::string& record) {
    const int culprit = std::stoi(record);
    return DistributedError{record.substr(record.find(' ') + 1),
                            culprit == nobody ? std::nullopt : std::optional{culprit}};
  }

  [[nodiscard]] DistributedError without_store(std::string_view symptom) const {
    if (cluster_.launcher_hosts_store || !cluster_.store_file.empty()) {
      return DistributedError{fmt::format("lost the job. ({})", symptom)};
    }
    return DistributedError{fmt::format("rank 0 has died or does not answer. ({})", symptom), 0};
  }

  /// The ranks that have not answered when the time is up, or when there is a verdict.
  std::vector<int> roll_call(std::string_view call, std::chrono::milliseconds timeout) {
    store_->set(fmt::format("{}/{}", call, cluster_.rank), "1");
    std::vector<int> absent(static_cast<std::size_t>(cluster_.world_size));
    std::iota(absent.begin(), absent.end(), 0);
    for (const auto deadline = Clock::now() + timeout;; std::this_thread::sleep_for(store_polling_pause)) {
      job_->announce(cluster_);
      std::erase_if(absent, [&](int rank) { return store_->check({fmt::format("{}/{}", call, rank)}); });
      if (absent.empty() || Clock::now() > deadline || store_->check({"verdict"})) return absent;
    }
  }

  /// The store may live in rank 0, which therefore stays until all but the rank at fault have their finding.
  /// A rank that comes later blames rank 0. While rank 0 is suspended, the others wait beyond their timeout.
  void sign_off(std::optional<int> culprit) {
    if (cluster_.rank != culprit) store_->add("informed", 1);
    if (cluster_.rank != 0) return;
    const int expected = cluster_.world_size - (culprit ? 1 : 0);
    const auto deadline = Clock::now() + patience;
    while (store_->add("informed", 0) < expected && Clock::now() < deadline)
      std::this_thread::sleep_for(store_polling_pause);
  }

  Cluster cluster_;
  JobStore* job_;
  c10::intrusive_ptr<c10d::Store> store_;
  std::optional<DistributedError> finding_;
};

}  // namespace fulmen::detail
