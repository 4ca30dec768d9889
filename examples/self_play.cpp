// A program that plays noughts and crosses against itself owns the loop, and calls run.step.

#include <chrono>
#include <condition_variable>
#include <cstdint>
#include <cstdio>
#include <exception>
#include <filesystem>
#include <functional>
#include <mutex>
#include <optional>
#include <stop_token>
#include <thread>

#include <CLI/CLI.hpp>
#include <fmt/format.h>
#include <torch/torch.h>

#include <fulmen/compile.hpp>

namespace {

namespace nn = torch::nn;
using torch::Tensor;

// Boards are [..., 9]: 1 for the player who has just moved, -1 for the other, 0 for a free square.

Tensor is_won(const Tensor& boards) {
  static const Tensor lines = torch::tensor({0, 1, 2, 3, 4, 5, 6, 7, 8, 0, 3, 6, 1, 4, 7, 2, 5, 8, 0, 4, 8, 2, 4, 6});
  return boards.index_select(-1, lines).unflatten(-1, {8, 3}).sum(-1).eq(3).any(-1);
}

Tensor is_over(const Tensor& boards) { return is_won(boards) | boards.ne(0).all(-1); }

/// Learns what a board is worth to the player who has just moved: 1 for a win, 0 for a draw, -1 for a loss.
struct Player : fulmen::Module {
  nn::Sequential value = register_module(
      "value", nn::Sequential{nn::Linear{9, 128}, nn::ReLU{}, nn::Linear{128, 128}, nn::ReLU{}, nn::Linear{128, 1}});

  /// The worth of each of the nine replies, to whoever makes it.
  Tensor rate_replies(const Tensor& boards) {
    const torch::NoGradGuard no_grad;
    const Tensor after = torch::eye(9) - boards.unsqueeze(1);
    const Tensor worth =
        torch::where(is_over(after), is_won(after).to(torch::kFloat), 0.95 * value->forward(after).squeeze(2));
    return worth.masked_fill(boards.ne(0), -9);
  }

  /// The next boards. Each move is a random one with that chance, and the best rated otherwise.
  Tensor move(const Tensor& boards, double chance) {
    const Tensor by_luck = torch::rand_like(boards).masked_fill(boards.ne(0), -9);
    const Tensor ratings = torch::where(torch::rand({boards.size(0), 1}) < chance, by_luck, rate_replies(boards));
    return torch::one_hot(ratings.argmax(1), 9) - boards;
  }

  Tensor training_step(const Tensor& boards) {
    const Tensor loss = torch::mse_loss(value->forward(boards).squeeze(1), -rate_replies(boards).amax(1));
    log("loss", loss);
    return loss;
  }

  auto configure_optimizers() { return fulmen::optim::AdamW{parameters(), {.lr = 2e-3}}; }
};

/// The games under way. As a callback with these two hooks, it is in every checkpoint.
struct Games {
  Tensor boards = torch::zeros({32, 9});

  fulmen::State state_dict() const { return {{"boards", boards}}; }
  void load_state_dict(const fulmen::State& state) { boards = state.at("boards").as<Tensor>(); }
};

/// The share of 2000 games that the player loses to random moves, starting in half of them.
double losing_share(Player& player) {
  std::int64_t lost = 0;
  for (const int own_turn : {0, 1}) {
    Tensor boards = torch::zeros({1000, 9});
    for (int turn = 0; turn < 9 && boards.size(0) > 0; ++turn) {
      boards = player.move(boards, turn % 2 == own_turn ? 0 : 1);
      if (turn % 2 != own_turn) lost += is_won(boards).sum().item<std::int64_t>();
      boards = boards.index({~is_over(boards)});
    }
  }
  return static_cast<double>(lost) / 2000;
}

}  // namespace

int main(int argc, char** argv) try {
  std::filesystem::path checkpoint = "runs/self_play.ckpt";
  std::int64_t steps = 3000;
  double seconds = 600;
  bool resume = false;
  CLI::App app{"Learns noughts and crosses by self-play, in a loop that belongs to this program."};
  app.option_defaults()->always_capture_default();
  app.add_option("--checkpoint", checkpoint, "The file to save to and resume from");
  app.add_option("--seconds", seconds, "When another thread calls the training off")->check(CLI::Range(0.0, 1e6));
  app.add_option("--steps", steps, "Updates in all");
  app.add_flag("--resume", resume, "Go on from the checkpoint");
  CLI11_PARSE(app, argc, argv);

  // Stands in for the program's user interface or job control, which may want training to stop at any time.
  std::stop_source stop;
  const std::jthread timer{[&](const std::stop_token& finished) {
    std::mutex mutex;
    std::unique_lock lock{mutex};
    std::condition_variable_any{}.wait_for(lock, finished, std::chrono::duration<double>{seconds},
                                           [] { return false; });
    stop.request_stop();
  }};

  fulmen::seed_everything(42);
  Player player;
  Games games;
  fulmen::ReplayBuffer<Tensor> replay{{.capacity = 8192}};
  const auto play = fulmen::compile([&](const Tensor& boards) {
    const Tensor next = player.move(boards, /*chance=*/0.5);
    return next.masked_fill(is_over(next).unsqueeze(1), 0);
  });
  auto trainer = fulmen::Trainer<fulmen::Cpu, fulmen::Compiled>{{.max_steps = steps}}.with(std::ref(games), replay);
  auto run = trainer.start(
      player, {.ckpt_path = resume ? std::optional{checkpoint} : std::nullopt, .stop_token = stop.get_token()});
  while (!run.should_stop()) {
    games.boards = play(games.boards);
    replay.push(games.boards);
    run.step(replay.sample(128));
  }
  run.save_checkpoint(checkpoint);
  const auto result = run.finish();

  fmt::print("stopped by {} at step {}\nlosing_share {:.4f}\n", result.stop_reason, result.global_step,
             losing_share(player));
} catch (const std::exception& error) {
  std::fprintf(stderr, "error: %s\n", error.what());
  return 1;
}
