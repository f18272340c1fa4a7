"""Recording a call's operators."""
