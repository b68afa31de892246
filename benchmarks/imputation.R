# The stroke study on pooled rows, with mice and glm: the final fit, and each site left out in turn.
suppressPackageStartupMessages(library(mice))
arguments <- commandArgs(trailingOnly = TRUE)
outcome <- arguments[2]
predictors <- arguments[-(1:2)]
patients <- read.csv(arguments[1])
patients <- patients[!is.na(patients[[outcome]]), ]
formula <- reformulate(predictors, outcome)

completed <- function(rows, columns) {
  rows <- rows[columns]
  if (!anyNA(rows)) return(rep(list(rows), 20))
  complete(suppressWarnings(mice(rows, m = 20, method = "pmm", seed = 1, printFlag = FALSE)), "all")
}
pooled_fit <- function(rows) {
  fits <- lapply(completed(rows, c(outcome, predictors)), function(own) glm(formula, binomial, own))
  pool(as.mira(fits))$pooled
}

final <- pooled_fit(patients)
aucs <- sapply(unique(patients$site), function(site) {
  coefficients <- pooled_fit(patients[patients$site != site, ])$estimate
  left_out <- patients[patients$site == site, ]
  risks <- rowMeans(sapply(completed(left_out, predictors), function(own) plogis(cbind(1, as.matrix(own)) %*% coefficients)))
  event <- left_out[[outcome]] == 1
  (mean(rank(risks)[event]) - (sum(event) + 1) / 2) / sum(!event)
})
cat(sprintf("%.3f", mean(aucs)))
