#include "planner.hpp"

#include <type_traits>

#include "common/lru_cache.hpp"
#include "loader.hpp"

namespace gemm_core {
namespace {

constexpr size_t kMaxPlans = 1024;

struct PlanKey {
  static_assert(std::has_unique_object_representations_v<Problem>, "padding would break memcmp");

  bool operator<(const PlanKey& other) const {
    const int order = memcmp(&problem, &other.problem, sizeof problem);
    return order != 0 ? order < 0 : only_backend < other.only_backend;
  }

  Problem problem;
  std::string only_backend;
};

// `attempt` throws if the plugin cannot serve.
template <typename Attempt>
Choice choose(const Family& family, const std::string& only_backend, Attempt attempt) {
  Choice choice;
  for (const std::string& backend : family.backends) {
    if (!only_backend.empty() && backend != only_backend) continue;
    try {
      const Plugin plugin = load_plugin(family, backend);
      if (!plugin.table) refuse(plugin.reason);
      attempt(*plugin.table);
      choice.backend = backend.c_str();
      choice.table = plugin.table;
      break;
    } catch (const Error& error) {
      choice.skipped.push_back({backend.c_str(), error.what()});
      if (error.status() != GEMM_CORE_UNSUPPORTED) choice.lasting = false;
    }
  }
  return choice;
}

bool is_amd_target(const std::string& arch) {
  const Strings parts = split(arch, ':');
  const auto is_feature = [](const std::string& part) {
    return contains({"xnack+", "xnack-", "sramecc+", "sramecc-"}, part);
  };
  return starts_with(arch, "gfx") && parts[0].size() >= 6 &&
         parts[0].find_first_not_of("0123456789abcdefginrx-") == std::string::npos &&
         std::all_of(parts.begin() + 1, parts.end(), is_feature);
}

}  // namespace

void Choice::report(gemm_core_choice_visitor visit, void* context) const {
  for (const Skip& skip : skipped) visit(context, skip.backend, skip.reason.c_str());
  if (backend) visit(context, backend, nullptr);
}

Plan::Plan(const Problem& problem, const std::string& only_backend) {
  const Family& family = family_of(problem.memory);
  choice_ = choose(family, only_backend, [&](const PluginTable& table) {
    void* created = nullptr;
    ask(table.create_plan, &problem, load_plugin(family, family.backends.back()).table, nullptr,
        &created);
    backend_plan_ = {created, table.destroy_plan};
  });
}

void Plan::run(const Call& call) const {
  if (!choice_.backend) {
    Strings reasons;
    for (const auto& [backend, reason] : choice_.skipped) {
      reasons.push_back(backend + (": " + reason));
    }
    refuse("no back end can serve this call (" + join(reasons, "; ") + ")");
  }
  try {
    ask(choice_.table->run, backend_plan_.get(), &call);
  } catch (const Error& error) {
    throw Error(error.status(), std::string(choice_.backend) + ": " + error.what());
  }
}

std::shared_ptr<const Plan> plan_for(const Problem& problem, const std::string& only_backend) {
  // Never destroyed: at exit the vendor libraries may be gone first.
  static auto& cache = *new LruCache<PlanKey, const Plan>(kMaxPlans);
  const PlanKey key{problem, only_backend};
  if (auto cached = cache.find(key)) return cached;
  auto plan = std::make_shared<const Plan>(problem, only_backend);
  return plan->choice().backend && plan->choice().lasting ? cache.insert(key, plan) : plan;
}

Choice choose_for_arch(const std::string& arch) {
  if (!is_amd_target(arch)) {
    reject("arch must be an AMD target such as gfx942, gfx90a:xnack+ or gfx11-generic, not '" +
           arch + "'");
  }
  return choose(family_of(GEMM_CORE_ROCM), "",
                [&](const PluginTable& table) { ask(table.check_arch, arch.c_str()); });
}

}  // namespace gemm_core
