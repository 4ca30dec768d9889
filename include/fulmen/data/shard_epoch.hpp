#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <iterator>
#include <map>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <type_traits>
#include <utility>
#include <vector>

#include <ATen/ops/cat.h>
#include <fmt/ranges.h>

#include <fulmen/data/sampler.hpp>
#include <fulmen/data/tensor_rows.hpp>

// An epoch takes the files in some order, a few at a time, and the rows of those in some order. So each place in the
// epoch names one row, and any batch can be made without the ones before it.

namespace fulmen::detail {

/// The files, and how many rows each has.
template <class Load>
class ShardFiles {
 public:
  using Batch = std::invoke_result_t<const Load&, const std::filesystem::path&>;

  ShardFiles(std::vector<std::filesystem::path> paths, Load load) : paths_{std::move(paths)}, load_{std::move(load)} {
    if (paths_.empty()) misconfigured("[ShardLoader] the list of files is empty. Pass at least one.");
    std::string first_layout;
    for (const std::filesystem::path& path : paths_) {
      const Batch data = load_(path);
      total_ += rows_.emplace_back(common_rows("ShardLoader: " + path.string(), data));
      if (rows_.size() == 1) first_layout = layout_of(data);
      if (layout_of(data) == first_layout) continue;
      misconfigured("[ShardLoader] a row of {} is {}, but one of {} is {}. All files must be alike.", path.string(),
                    layout_of(data), paths_.front().string(), first_layout);
    }
  }

  [[nodiscard]] std::int64_t size() const { return std::ssize(paths_); }
  [[nodiscard]] std::int64_t total_rows() const { return total_; }
  [[nodiscard]] std::int64_t rows(std::size_t file) const { return rows_[file]; }

  [[nodiscard]] Batch load(std::size_t file) const {
    Batch data = load_(paths_[file]);
    if (const std::int64_t now = common_rows("ShardLoader", data); now != rows_[file])
      throw IoError{paths_[file],
                    fmt::format("it had {} rows when the loader was made, and now has {}", rows_[file], now)};
    return data;
  }

 private:
  static std::string layout_of(const Batch& data) {
    std::string layout;
    for_each_tensor(data, [&](const at::Tensor& tensor) {
      layout += fmt::format("{}{}{}", layout.empty() ? "" : ", ", c10::toString(tensor.scalar_type()),
                            tensor.sizes().slice(1).vec());
    });
    return layout;
  }

  std::vector<std::filesystem::path> paths_;
  Load load_;
  std::vector<std::int64_t> rows_;
  std::int64_t total_ = 0;
};

/// One epoch's order, and the files that are open.
template <class Load>
class ShardEpoch {
 public:
  using Batch = ShardFiles<Load>::Batch;

  /// `places` are this rank's places in the epoch. Without a seed nothing is shuffled.
  ShardEpoch(std::shared_ptr<const ShardFiles<Load>> files, RowOrder places, std::int64_t batch_size,
             std::optional<std::uint64_t> seed, std::int64_t at_once)
      : files_{std::move(files)},
        places_{std::move(places)},
        batch_size_{batch_size},
        seed_{seed},
        at_once_{seed ? std::min(at_once, files_->size()) : 1},
        order_{sample_rows(files_->size(), seed.has_value(), seed.value_or(0))} {
    for (const std::int64_t file : order_) starts_.push_back(starts_.back() + files_->rows(file));
  }

  /// One batch, in which the rows of each file come together.
  Batch operator()(std::int64_t index) {
    const Rows batch_places = places_.batch(index, batch_size_);
    std::span<const std::int64_t> places = batch_places;
    std::vector<Batch> pieces;
    while (!places.empty()) {
      open(turn_of(places.front()) / at_once_ * at_once_);
      std::map<std::int64_t, Rows> wanted;
      for (; !places.empty() && places.front() >= start() && places.front() < end(); places = places.subspan(1)) {
        const std::int64_t place = seed_ ? start() + mixed_[places.front() - start()] : places.front();
        const std::int64_t turn = turn_of(place);
        wanted[turn].push_back(place - starts_[turn]);
      }
      for (auto& entry : wanted) {
        if (!open_.contains(entry.first)) open_.emplace(entry.first, files_->load(order_[entry.first]));
        pieces.push_back(
            map_tensors(open_.at(entry.first), [&](const at::Tensor& all) { return gather_rows(all, entry.second); }));
      }
    }
    return pieces.size() == 1 ? std::move(pieces.front())
                              : join_batches(pieces, [](const auto& parts) { return at::cat(parts); });
  }

 private:
  /// The position in the epoch's order of the file that holds a row, counting rows through all files.
  [[nodiscard]] std::int64_t turn_of(std::int64_t place) const {
    return std::ranges::upper_bound(starts_, place) - starts_.begin() - 1;
  }
  [[nodiscard]] std::int64_t start() const { return starts_[first_]; }
  [[nodiscard]] std::int64_t end() const { return starts_[std::min(first_ + at_once_, files_->size())]; }

  void open(std::int64_t first) {
    if (std::exchange(first_, first) == first) return;
    open_.clear();
    if (seed_) mixed_ = sample_rows(end() - start(), true, mix_seed(*seed_, static_cast<std::uint64_t>(first)));
  }

  std::shared_ptr<const ShardFiles<Load>> files_;
  RowOrder places_;
  std::int64_t batch_size_;
  std::optional<std::uint64_t> seed_;
  std::int64_t at_once_;
  Rows order_;
  Rows starts_{0};
  std::int64_t first_ = -1;  // the turn of the first of the files that are mixed now
  Rows mixed_;
  std::map<std::int64_t, Batch> open_;
};

}  // namespace fulmen::detail
