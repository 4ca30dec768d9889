#include <array>

#include <fulmen/c_api/config.hpp>
#include <fulmen/config/parse.hpp>

namespace fulmen::detail {

HostConfig read_host_config(const char* path) {
  if (path == nullptr || *path == '\0')
    misconfigured("`config` is a null pointer, or empty. Pass the path of a YAML file.");
  const std::string flag = std::string{"--config="} + path;
  auto config = parse_config<HostConfig>(2, std::array{"", flag.c_str()}.data());
  const auto& [activation, file, standardize, widths] = config.model;
  if (file.empty() == widths.empty()) misconfigured("the config must give either model.file or model.widths.");
  if (file.empty() && (widths.size() < 2 || std::ranges::min(widths) < 1))
    misconfigured("model.widths must list the inputs, any hidden layers and the outputs, each at least 1. It is {}.",
                  widths);
  if (!file.empty() && standardize)
    misconfigured("model.standardize is for a perceptron. Scale the inputs of a model.file yourself.");
  if (config.optimizer.momentum != 0 && config.optimizer.name != HostConfig::Rule::sgd)
    misconfigured("optimizer.momentum is for sgd. Adam has betas.");
  if (config.schedule.warmup_steps != 0 && config.schedule.name != HostConfig::Curve::cosine)
    misconfigured("schedule.warmup_steps needs the schedule's name to be cosine.");
  const bool decays =
      config.schedule.name == HostConfig::Curve::exponential || config.schedule.name == HostConfig::Curve::step;
  if (decays != (config.schedule.gamma != 0))
    misconfigured("schedule.gamma goes with the names exponential and step, and those need it.");

  const std::filesystem::path own{path};
  if (!file.empty()) config.model.file = own.parent_path() / file;
  config.folder = own.parent_path() / (config.folder.empty() ? "runs" / own.stem() : config.folder);
  std::filesystem::path& checkpoints = config.checkpoints.dirpath;
  checkpoints = checkpoints.empty() ? config.folder : own.parent_path() / checkpoints;
  return config;
}

State state_of(const HostConfig& config) { return config_state(config); }

}  // namespace fulmen::detail
