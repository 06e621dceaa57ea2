# MatchIt's side of the study benchmark. Rscript study.R time|agree PEOPLE.csv ...
suppressPackageStartupMessages({ library(MatchIt); library(optmatch) })
options(optmatch_max_problem_size = Inf, digits = 17)
arguments <- commandArgs(TRUE)
people <- read.csv(arguments[2], stringsAsFactors = TRUE)
model <- reformulate(setdiff(names(people), c("treat", "y")), "treat")

if (arguments[1] == "time") {
  # From the frame to the balance table. Prints the seconds of one call, after a small one.
  design <- switch(arguments[3],
    pairs = list(method = "optimal"), full = list(method = "full"),
    greedy = list(method = "nearest", ratio = 2, caliper = 0.2))
  study <- function(rows) summary(
    do.call(matchit, c(list(model, data = rows, link = "linear.logit"), design)), pair.dist = FALSE)
  invisible(study(head(people, 200)))
  cat(system.time(study(people))[[3]], "\n")
} else {
  # Arguments: our pairs, the estimand, the kind of design, and the distance.
  pairs <- read.csv(arguments[3]); estimand <- arguments[4]; kind <- arguments[5]
  fit <- matchit(model, data = people, method = NULL, estimand = estimand)
  treated <- pairs$treated + 1; control <- pairs$control + 1
  if (kind == "replace") {
    partners <- split(control, factor(treated, which(people$treat == 1)))
    matrix <- t(sapply(partners, `[`, seq_len(max(lengths(partners)))))
    fit$weights <- MatchIt:::get_weights_from_mm(matrix, fit$treat, 1)
  } else {
    subclass <- rep(NA, nrow(people)); subclass[c(treated, control)] <- pairs$subclass
    fit$weights <- MatchIt:::get_weights_from_subclass(factor(subclass), fit$treat, estimand)
  }
  for (group in 0:1) {  # matchit() ends with this step.
    own <- fit$treat == group & fit$weights > 0
    fit$weights[own] <- fit$weights[own] / mean(fit$weights[own])
  }
  fit$info$method <- "full"
  tables <- summary(fit, pair.dist = FALSE)
  show <- function(name, values) cat(name, values, "\n")
  show("score", fit$distance); show("weights", fit$weights)
  show("before", tables$sum.all[-1, c(1:4, 6)]); show("after", tables$sum.matched[-1, c(1:4, 6)])
  show("effective", tables$nn["Matched (ESS)", 2:1])

  long <- unique(data.frame(person = c(treated, control), subclass = pairs$subclass))
  long <- cbind(long, people[long$person, c("treat", "y")], w = fit$weights[long$person])
  if (kind == "replace") long$w <- ifelse(long$treat == 1, 1, 1 / (table(long$subclass)[as.character(long$subclass)] - 1))
  regression <- lm(y ~ treat, long, weights = as.numeric(w))
  clusters <- if (kind == "replace") long[c("subclass", "person")] else long$subclass
  show("effect", c(coef(regression)[2], sqrt(sandwich::vcovCL(regression, clusters, type = "HC1")[2, 2])))

  if (kind %in% c("pairs", "full")) {
    costs <- switch(arguments[6],
      propensity = euclidean_dist(treat ~ s, data.frame(treat = people$treat, s = qlogis(fit$distance))),
      mahalanobis = mahalanobis_dist(model, people),
      robust_mahalanobis = robust_mahalanobis_dist(model, people))
    sets <- (if (kind == "full") fullmatch else pairmatch)(costs, data = people, tol = 1e-9)
    together <- outer(sets[people$treat == 1], sets[people$treat == 0], "==")
    show("total", sum(costs[which(together)]))
  }
}
