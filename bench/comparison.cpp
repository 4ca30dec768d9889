// One C++ contender of the table that comparison.py prints. It writes a line of JSON when it is ready. Then, for each
// line on standard input, it trains a fresh network for one epoch and answers with another.

#include <chrono>
#include <cstdint>
#include <ctime>
#include <exception>
#include <iostream>
#include <map>
#include <string>
#include <vector>

#include <nlohmann/json.hpp>

#include <fulmen/capture.hpp>
#include <fulmen/compile.hpp>
#include <fulmen/weights.hpp>

#include "support/learner.hpp"
#include "support/peak.hpp"
#include "support/timing.hpp"

namespace {

using bench::Learner;
using bench::Task;
using Answer = nlohmann::json;
using Contender = Answer (*)(Learner&, const Task&);

constexpr auto usage = R"(Run this through ./dev bench comparison, or as one of:
  comparison WORKLOAD hand|eager|captured|compiled   trains an epoch for each line on standard input
  comparison WORKLOAD peak                           times the core's peak for each line
  comparison WORKLOAD explain                        prints what Compiled makes of the step
  comparison WORKLOAD write FILE.safetensors         writes the data and the first weights
)";

Answer hand_loop(Learner& model, const Task& task) {
  bench::hand_loop(model, task.data, task.clip);
  return Answer::object();
}

template <class Strategy>
Answer fit(Learner& model, const Task& task) {
  fulmen::Trainer<fulmen::Cpu, Strategy> trainer{{.gradient_clip_val = task.clip, .max_epochs = 1}};
  trainer.fit(model, task.data.loader());
  Answer answer = Answer::object();
  if constexpr (requires(const Strategy& strategy) { strategy.stats(); }) {
    const auto& stats = trainer.accelerator().strategy().stats();
    answer["replayed_share"] = static_cast<double>(stats.replayed) / static_cast<double>(task.data.steps());
    if (stats.fallback) answer["fallback"] = *stats.fallback;
  }
  return answer;
}

void explain(const Task& task) {
  Learner model{task};
  fulmen::Trainer<fulmen::Cpu, fulmen::Compiled> trainer{{.gradient_clip_val = task.clip, .max_epochs = 1}};
  trainer.fit(model, task.data.loader());
  std::cout << trainer.accelerator().strategy().explain() << '\n';
}

/// For the contenders in Python.
void write_start(const Task& task, const std::string& path) {
  fulmen::Weights start = fulmen::state_dict(Learner{task});
  start.insert("inputs", task.data.inputs);
  start.insert("labels", task.data.labels);
  start.insert("batch_size", torch::tensor(task.data.batch_size));
  start.insert("clip", torch::tensor(task.clip));
  fulmen::save_weights(start, path);
}

/// CPU time on one thread, and wall time on several.
double seconds_now() {
  if (torch::get_num_threads() == 1) return static_cast<double>(std::clock()) / CLOCKS_PER_SEC;
  return std::chrono::duration<double>{std::chrono::steady_clock::now().time_since_epoch()}.count();
}

/// The first step holds the recording, and is timed by itself.
Answer time_epoch(Contender train, const Task& task) {
  Learner model{task};
  std::vector<double> starts;
  model.before_step = [&] {
    if (starts.size() < 2) starts.push_back(seconds_now());
  };
  Answer answer = train(model, task);
  answer["microseconds"] = (seconds_now() - starts[1]) * 1e6 / static_cast<double>(task.data.steps() - 1);
  answer["first_microseconds"] = (starts[1] - starts[0]) * 1e6;
  answer["loss"] = model.evaluate(task.data);
  return answer;
}

void take_turns(const Answer& ready, const auto& turn) {
  std::cout << ready << '\n' << std::flush;
  for (std::string line; std::getline(std::cin, line);) std::cout << turn() << '\n' << std::flush;
}

bool run(const std::vector<std::string>& arguments) {
  const std::map<std::string, Contender> contenders{{"hand", hand_loop},
                                                    {"eager", fit<fulmen::SingleDevice>},
                                                    {"captured", fit<fulmen::Captured>},
                                                    {"compiled", fit<fulmen::Compiled>}};
  if (arguments.size() < 2 || arguments.size() != (arguments[1] == "write" ? 3U : 2U)) return false;
  const Task task = bench::task_named(arguments[0]);
  const std::string& action = arguments[1];
  if (action == "write") {
    write_start(task, arguments[2]);
  } else if (action == "explain") {
    explain(task);
  } else if (action == "peak") {
    take_turns(Answer::object(), [] { return Answer{{"gflops", bench::peak_flops_per_second() / 1e9}}; });
  } else if (contenders.contains(action)) {
    const Contender train = contenders.at(action);
    take_turns({{"loss", Learner{task}.evaluate(task.data)}}, [&] { return time_epoch(train, task); });
  } else {
    return false;
  }
  return true;
}

}  // namespace

int main(int argc, char** argv) try {
  if (run({argv + 1, argv + argc})) return 0;
  std::cerr << usage;
  return 2;
} catch (const std::exception& error) {
  std::cerr << "comparison: " << error.what() << '\n';
  return 1;
}
