#include <array>
#include <cstddef>
#include <string>
#include <string_view>

#include <fulmen/c_api/config.hpp>
#include <fulmen/config/parse.hpp>

namespace fulmen::detail {

namespace {

YamlConfig parsed(const char* path) try {
  const std::string flag = std::string{"--config="} + path;
  return parse_config<YamlConfig>(2, std::array{"", flag.c_str()}.data());
} catch (const MisconfigurationError& error) {
  constexpr std::string_view about_flags = " --help lists all.";  // a program in C or Fortran has no such flag
  std::string message = error.what();
  if (const std::size_t found = message.find(about_flags); found != std::string::npos)
    message.erase(found, about_flags.size());
  misconfigured("{}", message);
}

}  // namespace

YamlConfig read_yaml_config(const char* path) {
  if (path == nullptr || *path == '\0')
    misconfigured("`config` is a null pointer, or empty. Pass the path of a YAML file.");
  YamlConfig config = parsed(path);
  const auto& [activation, file, standardize, widths] = config.model;
  if (file.empty() == widths.empty()) misconfigured("the config must give either model.file or model.widths.");
  if (file.empty() && (widths.size() < 2 || std::ranges::min(widths) < 1))
    misconfigured("model.widths must list the inputs, any hidden layers and the outputs, each at least 1. It is {}.",
                  widths);
  if (!file.empty() && standardize)
    misconfigured("model.standardize is for a perceptron. Scale the inputs of a model.file yourself.");
  if (config.optimizer.momentum != 0 && config.optimizer.name != YamlConfig::Rule::sgd)
    misconfigured("optimizer.momentum is for sgd. Adam has betas.");
  if (config.schedule.warmup_steps != 0 && config.schedule.name != YamlConfig::Curve::cosine)
    misconfigured("schedule.warmup_steps needs the schedule's name to be cosine.");
  const bool decays =
      config.schedule.name == YamlConfig::Curve::exponential || config.schedule.name == YamlConfig::Curve::step;
  if (decays != (config.schedule.gamma != 0))
    misconfigured("schedule.gamma goes with the names exponential and step, and those need it.");

  const std::filesystem::path own{path};
  if (!file.empty()) config.model.file = own.parent_path() / file;
  config.folder = own.parent_path() / (config.folder.empty() ? "runs" / own.stem() : config.folder);
  std::filesystem::path& checkpoints = config.checkpoints.dirpath;
  checkpoints = checkpoints.empty() ? config.folder : own.parent_path() / checkpoints;
  return config;
}

}  // namespace fulmen::detail
