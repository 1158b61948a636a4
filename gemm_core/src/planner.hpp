// Chooses the back end for a call, falls back, and remembers what each back end answered.
#pragma once

#include <atomic>

#include "backend_plan.hpp"
#include "request.hpp"
#include "tuning_file.hpp"

namespace gemm_core {

struct TunedChoice {
  const std::string* backend = nullptr;  // null if no entry serves
  Answer answer;
  std::string kernel;
  std::string note;     // why not
  bool lasting = true;  // false if an entry may yet serve
};

TunedChoice choose_tuned(const Problem& problem, const std::vector<const TuningEntry*>& entries,
                         void* stream);

// The back end that accepted, and why each one before it did not.
struct Choice {
  struct Skip {
    const char* backend;
    std::string reason;
  };

  void report(gemm_core_choice_visitor visit, void* context) const;
  std::string reasons() const;

  const char* backend = nullptr;  // null if none accepted
  std::vector<Skip> skipped;
  std::string tuned, note;  // as in gemm_core_choice
};

class Plan {
 public:
  Plan(const Arguments& arguments, std::string_view signature);
  // For that one solution of the back end that the arguments name.
  Plan(const Arguments& arguments, std::string_view signature, const gemm_core_solution& solution);
  ~Plan();

  const Request& request() const { return request_; }
  const std::string& signature() const { return signature_; }

  bool is_for_one_solution() const { return is_for_one_solution_; }

  Choice explain(void* stream) const;
  void describe(gemm_core_plan_visitor visit, void* context) const;

  // These throw if no back end can serve the call. The arguments have this plan's signature.
  void require_backend(void* stream) const;
  const char* run(const Arguments& arguments) const;

 private:
  // A back end is asked only when all before it have stepped aside.
  struct Candidate {
    const std::string* backend = nullptr;
    mutable std::atomic<const Answer*> answer{nullptr};
  };

  void add_candidate(const std::string& backend, const std::string& reason_against);
  const Answer* answer_of(const Candidate& candidate, void* stream, std::string& reason) const;
  const TunedChoice* tuned_choice(void* stream, std::string& note) const;
  Choice reasons_for(const TunedChoice& tuned) const;
  template <typename Attempt>
  Choice choose(void* stream, bool with_reasons, Attempt attempt) const;
  [[noreturn]] void give_up(const Choice& choice) const;

  std::string signature_;
  Request request_;
  Candidate candidates_[4];  // the fused library stands twice if the plain one goes first
  size_t candidate_count_ = 0;
  bool is_for_one_solution_ = false;
  std::vector<const TuningEntry*> tuning_entries_;  // of the back ends that the call may use
  mutable std::atomic<const TunedChoice*> tuned_{nullptr};
};

// From the cache, if it is there.
std::shared_ptr<const Plan> plan_for(const Arguments& arguments, const Signature& signature);

// The back end that the arguments must name. The text stays valid for good.
const std::string& named_backend(const Request& request, const Arguments& arguments);

Choice choose_for_arch(const std::string& arch);

}  // namespace gemm_core
