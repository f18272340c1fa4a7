from workbench.views.subject import Subject as Subject
