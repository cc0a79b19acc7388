"""`shrink`: removing channels to meet a budget, and retraining with the original as the teacher."""
