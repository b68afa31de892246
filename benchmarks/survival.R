# The pooled side of survival.py: Rscript survival.R FOLDER HORIZON PREDICTOR...
# The fits are stratified by site, with Efron's rule. As in the study, each site and all patients together are judged
# under the fits that left their site out, and under the final fit, which is also tested for proportional hazards.
suppressPackageStartupMessages({
  library(survival)
  library(riskRegression)
})
arguments <- commandArgs(trailingOnly = TRUE)
folder <- arguments[1]
horizon <- as.numeric(arguments[2])
predictors <- arguments[-(1:2)]
patients <- as.data.frame(data.table::fread(file.path(folder, "pooled.csv")))
design <- as.matrix(patients[predictors])
model <- reformulate(c(predictors, "strata(site)"), "Surv(years, status)")

# Breslow's estimate at the horizon, for all the sites together.
baseline_hazard <- function(rows, ratios) {
  latest_first <- rows[order(-patients$years[rows], patients$status[rows])]
  counted <- patients$status[latest_first] == 1 & patients$years[latest_first] <= horizon
  sum(1 / cumsum(ratios[latest_first])[counted])
}

metrics_of <- function(own) {
  score <- Score(list(own$risk), Hist(years, status) ~ 1, data = own, times = horizon, metrics = c("auc", "brier"),
                 cens.model = "km", null.model = FALSE, se.fit = TRUE)
  observed <- 1 - summary(survfit(Surv(years, status) ~ 1, own), times = horizon)$surv
  slope <- coxph(Surv(pmin(years, horizon), status * (years <= horizon)) ~ log(-log(1 - risk)), own)
  data.frame(auc = score$AUC$score$AUC, brier = score$Brier$score$Brier, oe_ratio = observed / mean(own$risk),
             slope = unname(coef(slope)), c_index = concordance(Surv(years, status) ~ risk, own, reverse = TRUE)$concordance)
}

risks_of <- function(fit, training, judged) {
  ratios <- exp(drop(design %*% coef(fit)))
  1 - exp(-baseline_hazard(training, ratios) * ratios[judged])
}

by_site_and_pooled <- function(patients) {
  do.call(rbind, lapply(c(split(patients, patients$site), list(pooled = patients)), metrics_of))
}

final <- coxph(model, patients)
proportional <- cox.zph(final, transform = function(t) t / (t + horizon))
write.csv(data.frame(coefficient = coef(final)), file.path(folder, "fit.csv"))
everyone <- seq_len(nrow(patients))
patients$risk <- risks_of(final, everyone, everyone)
apparent <- by_site_and_pooled(patients)

for (site in unique(patients$site)) {
  left_out <- patients$site == site
  patients$risk[left_out] <- risks_of(coxph(model, patients[!left_out, ]), which(!left_out), left_out)
}
write.csv(by_site_and_pooled(patients), file.path(folder, "sites.csv"))
