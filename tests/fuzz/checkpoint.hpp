#pragma once

#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <string>
#include <string_view>
#include <tuple>
#include <vector>

#include <torch/torch.h>

#include <fulmen/formats/torch/torch_writer.hpp>
#include <fulmen/fulmen.hpp>

#include "fuzz/archive.hpp"
#include "fuzz/edits.hpp"
#include "fuzz/target.hpp"
#include "fuzz/tensors.hpp"
#include "support/temp_dir.hpp"
#include "support/warnings.hpp"

namespace fuzz {

/// A model that gives each kind of state something to save.
struct Stateful : fulmen::Module {
  torch::Tensor weight = register_parameter("weight", torch::full({2, 3}, 0.1));
  torch::Tensor bias = register_parameter("bias", torch::zeros({2}));

  torch::Tensor training_step(const torch::Tensor& rows, std::int64_t /*batch_idx*/, std::int64_t /*optimizer_idx*/) {
    const auto scores = (rows.unsqueeze(1) * weight).sum(2) + bias;
    auto loss = scores.square().mean();
    log("loss", loss, {.on_epoch = true});
    log("accuracy", fulmen::metrics::accuracy(scores, torch::arange(2)), {.on_epoch = true});
    return loss;
  }
  void validation_step(const torch::Tensor& /*rows*/) { log("val_loss", bias.sum()); }
  auto configure_optimizers() {
    using namespace fulmen::optim;
    return std::tuple{
        Scheduled{AdamW{std::vector{weight}}, CosineAnnealingLR{{.t_max = 9}}, {.interval = fulmen::Interval::step}},
        Scheduled{torch::optim::Adam{std::vector{bias}}, ReduceLROnPlateau{}, {.monitor = "val_loss"}}};
  }
};

/// Saves in the second epoch, with an accumulation window open, and bounds the work whatever a file's counters say.
struct Interrupter {
  std::filesystem::path save_to;
  int batches = 0;

  void on_train_batch_end(auto& run) {
    if (++batches == 4 && !save_to.empty()) run.save_checkpoint(save_to);
    require(batches < 100, "a resumed fit ends");
  }
};

inline void fit(const std::filesystem::path& save_to, const fulmen::RunOptions& options) {
  using namespace fulmen;
  static const support::TempDir folder;
  const TensorLoader rows{torch::arange(18.0).view({6, 3}).sin(), {.batch_size = 2, .shuffle = true}};
  Stateful model;
  Trainer<Cpu, SingleDevice, Fp16Mixed>{
      {.accumulate_grad_batches = 2, .limit_val_batches = 1, .max_epochs = 2, .max_time = std::chrono::hours{1}}}
      .with(Interrupter{save_to}, EarlyStopping{{.monitor = "val_loss"}}, WeightAveraging{},
            ModelCheckpoint{{.dirpath = folder.path(), .every_n_epochs = 1000}})
      .fit(model, rows, rows, options);
}

/// A real checkpoint of that fit.
inline const State& sound_checkpoint() {
  static const State checkpoint = [] {
    const support::TempDir folder;
    fit(folder / "a.ckpt", {});
    return fulmen::read_checkpoint(folder / "a.ckpt");
  }();
  return checkpoint;
}

/// Trains on from a checkpoint that holds this.
inline Outcome resume(const State& checkpoint) try {
  const support::Warnings quiet;
  const fulmen::detail::Pickler pickle{checkpoint};
  std::vector<std::string_view> storages;
  for (const at::Tensor& dense : pickle.storages()) {
    storages.emplace_back(static_cast<const char*>(dense.const_data_ptr()), dense.nbytes());
  }
  const MemoryFile file{archive(pickle.bytes(), storages)};
  fit({}, {.ckpt_path = file.path()});
  return Outcome::accepted;
} catch (const fulmen::IoError& error) {
  require_explained(error);
  return Outcome::refused;
} catch (const fulmen::MisconfigurationError&) {  // an optimizer checks its options when it steps
  return Outcome::refused;
} catch (const fulmen::StateError&) {  // a metric checks its statistics when it is computed
  return Outcome::refused;
} catch (const std::exception& error) {
  // LibTorch's Adam says this of an option such as lr = 1e300, wherever the option came from.
  if (!std::string_view{error.what()}.starts_with("value cannot be converted to type float")) throw;
  return Outcome::refused;
}

inline void require_sound(const State& state, std::size_t file_size) {
  if (state.is<at::Tensor>()) require_sound(state.as<at::Tensor>(), file_size);
  if (state.is<State::List>()) {
    for (const State& element : state.list()) require_sound(element, file_size);
  } else if (state.is<State::Dict>()) {
    for (const auto& entry : state.dict()) require_sound(entry.second, file_size);
  }
}

/// The input is a checkpoint to read, as `file_of` reads it. Or it is "edit" and up to 8 changes to a real checkpoint
/// to resume from, each two bytes for the value's number and one for its replacement's.
inline Outcome checkpoint(std::string_view input) try {
  if (input.starts_with("edit")) {
    State edited = sound_checkpoint();
    fulmen::detail::ByteCursor changes{input.substr(4)};
    for (std::size_t left = std::min<std::size_t>(8, (input.size() - 4) / 3); left > 0; --left) {
      edited = Edit{changes.number(2), replacements()[changes.number(1) % replacements().size()]}(edited);
    }
    return resume(edited);
  }
  const std::string bytes = file_of(input);
  require_sound(fulmen::read_checkpoint(MemoryFile{bytes}.path()), bytes.size());
  return Outcome::accepted;
} catch (const fulmen::IoError& error) {
  require_explained(error);
  return Outcome::refused;
}

}  // namespace fuzz
