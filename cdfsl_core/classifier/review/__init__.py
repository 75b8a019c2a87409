"""The HTML page on which predictions are reviewed and corrected."""

from cdfsl_core.classifier.review.report import ReviewRow, check_report_path, write_report

__all__ = ["ReviewRow", "check_report_path", "write_report"]
